// The parts of value.hpp that are the same in every extension.
#include "../value.hpp"

namespace lunafuse {
Value::Value() = default;
Value::Value(const Value &) = default;
Value &Value::operator=(const Value &) = default;
Value::~Value() = default;
Value::Value(const char *text) : kind(HOST_STRING), string(text) {}

Value Value::list(std::initializer_list<Value> items) {
  Value value;
  value.kind = HOST_LIST;
  value.items = items;
  return value;
}

void Value::append(const Value &item) { items.push_back(item); }

const Value &Value::expect(HostKind wanted) const {
  static const char *const NAMES[] = {"nil",      "a boolean", "an integer", "a number",
                                      "a string", "a tensor",  "a list"};
  if (kind == wanted || (wanted == HOST_NUMBER && kind == HOST_INTEGER) ||
      (wanted == HOST_INTEGER && kind == HOST_NUMBER && double(integer) == number))
    return *this;
  throw std::invalid_argument(std::string("must be ") + NAMES[wanted] + ", not " + NAMES[kind]);
}

void refuse_integer(int64_t value) {
  throw std::invalid_argument("has " + std::to_string(value) + ", which does not fit its type");
}

void blame_argument(size_t index) {
  try {
    throw;
  } catch (const std::exception &error) {
    throw std::invalid_argument("argument " + std::to_string(index + 1) + " " + error.what());
  }
}
} // namespace lunafuse
