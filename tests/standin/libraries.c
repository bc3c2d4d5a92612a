// A stand-in for cuRAND and cuBLASLt, whose real ones need a real driver. Nothing is computed.
// The functions take no declared parameters, as they read none.

#define DOES_NOTHING(function)                                                                     \
  int function(void);                                                                              \
  int function(void) { return 0; }

DOES_NOTHING(curandCreateGenerator)
DOES_NOTHING(curandDestroyGenerator)
DOES_NOTHING(curandSetStream)
DOES_NOTHING(curandSetPseudoRandomGeneratorSeed)
DOES_NOTHING(curandSetGeneratorOffset)
DOES_NOTHING(curandGenerate)
DOES_NOTHING(curandGenerateUniform)
DOES_NOTHING(curandGenerateUniformDouble)
DOES_NOTHING(curandGenerateNormal)
DOES_NOTHING(curandGenerateNormalDouble)

DOES_NOTHING(cublasLtCreate)
DOES_NOTHING(cublasLtDestroy)
DOES_NOTHING(cublasLtGetStatusString)
DOES_NOTHING(cublasLtMatmulDescInit_internal)
DOES_NOTHING(cublasLtMatmulDescSetAttribute)
DOES_NOTHING(cublasLtMatrixLayoutInit_internal)
DOES_NOTHING(cublasLtMatrixLayoutSetAttribute)
DOES_NOTHING(cublasLtMatmulPreferenceInit_internal)
DOES_NOTHING(cublasLtMatmulPreferenceSetAttribute)
DOES_NOTHING(cublasLtMatmul)

// Always finds one kernel, which needs no workspace.
int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                   void *d, void *limits, int wanted, void *results, int *found);
int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                   void *d, void *limits, int wanted, void *results, int *found) {
  (void)handle, (void)operation, (void)a, (void)b, (void)c, (void)d, (void)limits, (void)results;
  *found = wanted;
  return 0;
}
