// Storage over memory that the host program lends.
#include <stdlib.h>

#include "core/device.h"

Status storage_borrow(Device *device, void *data, size_t bytes, Loan loan, Storage **storage) {
  if (bytes && device->backend->check_address && !loan.in_stream) {
    TRY(device->backend->check_address(device, data));
    TRY(device->backend->check_address(device, (char *)data + bytes - 1));
  }
  *storage = malloc(sizeof **storage);
  if (!*storage) return FAIL_NO_HOST_MEMORY();
  **storage = (Storage){.data = data,
                        .bytes = bytes,
                        .device = device,
                        .references = 1,
                        .is_loan = true,
                        .loan = loan};
  device->memory->lent += bytes;
  return STATUS_OK;
}

static void give_back(Storage *storage) {
  Loan loan = storage->loan;
  storage->loan.release = NULL;
  if (loan.release) loan.release(loan.context);
}

Status storage_revoke(Storage *storage) {
  if (!storage->is_loan) return FAIL(STATUS_INVALID, "the tensor's memory is not the host's");
  Device *device = storage->device;
  storage->revoked = true;
  device->revocations++;
  Status status = device->backend->wait(device);
  give_back(storage);
  return status;
}

Status storage_check_usable(const Storage *storage) {
  if (!storage->revoked) return STATUS_OK;
  if (!storage->is_loan)
    return FAIL(STATUS_INVALID, "a tensor has no values, as it was made in a capture that failed");
  return FAIL(STATUS_INVALID, "the host has taken a tensor's memory back");
}

void loan_end(Storage *storage) {
  Device *device = storage->device;
  device->memory->lent -= storage->bytes;
  if (!storage->loan.release) {
    free(storage);
    return;
  }
  storage->next = device->ended_loans;
  device->ended_loans = storage;
  device->memory->ended_loans++;
}

void loans_give_back(Device *device, bool idle) {
  // The list is taken away first, as a release function may end other loans.
  Storage *next = device->ended_loans;
  device->ended_loans = NULL;
  for (Storage *storage; (storage = next);) {
    next = storage->next;
    if (device->backend->has_passed && !storage->loan.in_stream &&
        !device->backend->has_passed(device, &storage->marker, idle)) {
      storage->next = device->ended_loans;
      device->ended_loans = storage;
    } else {
      device->memory->ended_loans--;
      give_back(storage);
      free(storage);
    }
  }
}
