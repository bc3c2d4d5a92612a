// Chooses between the two kernels of attention.
#include <string.h>

#include "core/whole_tensors.h"
#include "cuda/attention/routes.h"

enum { FEW_QUERIES = 8, WIDEST = 32 * LANE_ELEMENTS, MOST_TOKENS = 1 << 30 };

// Few queries leave a tile empty, and a small problem is done before the tiles have started.
static bool suits_rows(const AttentionSize *size) {
  return size->queries <= FEW_QUERIES || attention_flops(size) < 0x1p25;
}

bool gpu_has_attention(const Device *device, const AttentionSize *size) {
  if (size->dtype == DTYPE_F64 || max_i64(size->width, size->value_width) > WIDEST ||
      max_i64(size->batches * size->heads * size->queries, size->keys) > MOST_TOKENS)
    return false;
  return suits_rows(size) || attention_fits_tiles(&((const Gpu *)device)->traits, size);
}

void write_score_type(Text *source, const ScoreVariant *score) {
  if (score->rank)
    text_append(source, "using Score = ProgramScore<Program, %d, %#x, %#x>;\n", score->rank,
                score->by_query, score->by_key);
  else
    text_append(source, "using Score = PlainScore;\n");
}

static ScoreVariant describe_score(const Step *step) {
  ScoreVariant score = {.rank = step->rank};
  for (int i = 0; i < step->program.operand_count; i++) {
    score.by_query |= (step->operands[i].stride[step->rank - 2] != 0) << i;
    score.by_key |= (step->operands[i].stride[step->rank - 1] != 0) << i;
  }
  return score;
}

static Tokens describe_tokens(const TensorForm *form) {
  const int64_t *shape = form->layout.shape, *stride = form->layout.stride;
  return (Tokens){.batch_stride = shape[TOKENS_BATCH] > 1 ? stride[TOKENS_BATCH] : 0,
                  .head_stride = shape[TOKENS_HEAD] > 1 ? stride[TOKENS_HEAD] : 0,
                  .token_stride = shape[TOKENS_TOKEN] > 1 ? stride[TOKENS_TOKEN] : 0,
                  .width = (int)shape[TOKENS_WIDTH]};
}

static Status prepare(Gpu *gpu, const Preparation *preparation) {
  Prepared *prepared = preparation->prepared;
  const WholeTensors *whole = prepared->command.attributes;
  AttentionAttributes attributes;
  memcpy(&attributes, whole->attribute_words, sizeof attributes);
  const TensorForm *forms = whole->tensors;
  AttentionSize size = attention_size(forms[ATTENTION_Q].dtype, &forms[ATTENTION_Q].layout,
                                      &forms[ATTENTION_V].layout);
  Attention attention = {.q = describe_tokens(&forms[ATTENTION_Q]),
                         .k = describe_tokens(&forms[ATTENTION_K]),
                         .v = describe_tokens(&forms[ATTENTION_V]),
                         .report = gpu->report,
                         .batches = (int)size.batches,
                         .heads = (int)size.heads,
                         .group = (int)(size.heads / size.key_heads),
                         .queries = (int)size.queries,
                         .keys = (int)size.keys,
                         .causal = attributes.causal,
                         .scale = attributes.scale};
  TRY(preparation_add_state(preparation, sizeof(PreparedAttention)));
  PreparedAttention *plan = prepared->state;
  *plan = (PreparedAttention){
      .size = size, .attention = attention, .has_lengths = attributes.has_lengths};
  if (prepared->command.step) plan->score = describe_score(prepared->command.step);
  prepared->can_fault = attributes.has_lengths;
  plan->is_aligned = true;
  for (const TensorForm *form = forms; form <= &forms[ATTENTION_V]; form++)
    plan->is_aligned &= tokens_are_aligned(&form->layout, form->dtype, form->low_bits);
  plan->uses_tiles =
      plan->is_aligned && !suits_rows(&size) && attention_fits_tiles(&gpu->traits, &size);
  return (plan->uses_tiles ? prepare_attention_tiles : prepare_attention_rows)(gpu, preparation,
                                                                               plan);
}

static Status run(Gpu *gpu, const Dispatch *dispatch) {
  const PreparedAttention *plan = dispatch->prepared->state;
  const WholeTensors *whole = dispatch_attributes(dispatch);
  Attention attention = plan->attention;
  attention.q.data = dispatch->buffers[ATTENTION_Q];
  attention.k.data = dispatch->buffers[ATTENTION_K];
  attention.v.data = dispatch->buffers[ATTENTION_V];
  if (plan->has_lengths) attention.lengths = (const int *)dispatch->buffers[ATTENTION_LENGTHS];
  attention.output = dispatch->buffers[whole->input_count];
  StepArguments score;
  score.words[0] = 0;
  if (plan->score.rank) pack_arguments(dispatch_inner_step(dispatch), &score);
  return (plan->uses_tiles ? run_attention_tiles : run_attention_rows)(gpu, plan, &attention,
                                                                       &score, dispatch->scratch);
}

const GpuPrimitive gpu_attention = {.prepare = prepare, .run = run};
