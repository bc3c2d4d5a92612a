// A stand-in for cuRAND and cuBLAS, whose real ones need a real driver. Nothing is computed.
// The functions take no declared parameters, as they read none.

#define DOES_NOTHING(function)                                                                     \
  int function(void);                                                                              \
  int function(void) { return 0; }

DOES_NOTHING(curandCreateGenerator)
DOES_NOTHING(curandDestroyGenerator)
DOES_NOTHING(curandSetStream)
DOES_NOTHING(curandSetPseudoRandomGeneratorSeed)
DOES_NOTHING(curandSetGeneratorOffset)
DOES_NOTHING(curandGenerateNormal)
DOES_NOTHING(curandGenerateNormalDouble)

DOES_NOTHING(cublasCreate_v2)
DOES_NOTHING(cublasDestroy_v2)
DOES_NOTHING(cublasGetStatusString)
DOES_NOTHING(cublasSetStream_v2)
DOES_NOTHING(cublasSetMathMode)
DOES_NOTHING(cublasSetWorkspace_v2)
DOES_NOTHING(cublasGemmEx)
DOES_NOTHING(cublasGemmStridedBatchedEx)
