// cuBLAS and cuBLASLt. Torch allocates their workspaces itself.

#include "api/Stubs.h"
#include "card/Machine.h"

HANDLE_FUNCTIONS(cublasCreate_v2, cublasDestroy_v2, cublasSetStream_v2)

// Both modes have 0 as their default.
#define HAS_MODE(get, set)      \
  STUB(get, void*, int* mode) { \
    *mode = 0;                  \
    return 0;                   \
  }                             \
  SUCCEEDS(set)

HAS_MODE(cublasGetMathMode, cublasSetMathMode)
HAS_MODE(cublasGetPointerMode_v2, cublasSetPointerMode_v2)
SUCCEEDS(cublasSetSmCountTarget)
SUCCEEDS(cublasSetWorkspace_v2)

#define CUBLAS_LAUNCHES(routine) \
  LAUNCHES(cublasS##routine)     \
  LAUNCHES(cublasD##routine)     \
  LAUNCHES(cublasC##routine)     \
  LAUNCHES(cublasZ##routine)

CUBLAS_LAUNCHES(gemm_v2)
CUBLAS_LAUNCHES(gemmStridedBatched)
CUBLAS_LAUNCHES(gemv_v2)
CUBLAS_LAUNCHES(geqrfBatched)
CUBLAS_LAUNCHES(getrfBatched)
CUBLAS_LAUNCHES(getrsBatched)
CUBLAS_LAUNCHES(trsm_v2)
CUBLAS_LAUNCHES(trsmBatched)
LAUNCHES(cublasSdot_v2)
LAUNCHES(cublasDdot_v2)
LAUNCHES(cublasCdotc_v2)
LAUNCHES(cublasCdotu_v2)
LAUNCHES(cublasZdotc_v2)
LAUNCHES(cublasZdotu_v2)
LAUNCHES(cublasDotEx)
LAUNCHES(cublasGemmEx)
LAUNCHES(cublasGemmStridedBatchedEx)
LAUNCHES(cublasSgemmEx)

#define CUBLASLT_DESCRIPTOR(kind)   \
  CREATES(cublasLt##kind##Create)   \
  SUCCEEDS(cublasLt##kind##Destroy) \
  SUCCEEDS(cublasLt##kind##SetAttribute)

CUBLASLT_DESCRIPTOR(MatmulDesc)
CUBLASLT_DESCRIPTOR(MatmulPreference)
CUBLASLT_DESCRIPTOR(MatrixLayout)

using Any = void*;

STUB(
    cublasLtMatmulAlgoGetHeuristic,
    Any /*handle*/,
    Any /*operation*/,
    Any /*a*/,
    Any /*b*/,
    Any /*c*/,
    Any /*d*/,
    Any /*preference*/,
    int /*wanted*/,
    Any /*algorithms*/,
    int* found) {
  *found = 1;
  return 0;
}

STUB(
    cublasLtMatmul,
    Any /*handle*/,
    Any /*operation*/,
    Any /*alpha*/,
    Any /*a*/,
    Any /*a_layout*/,
    Any /*b*/,
    Any /*b_layout*/,
    Any /*beta*/,
    Any /*c*/,
    Any /*c_layout*/,
    Any /*d*/,
    Any /*d_layout*/,
    Any /*algorithm*/,
    Any /*workspace*/,
    size_t /*workspace_bytes*/,
    void* stream) {
  return cuda_double::launchOn(stream);
}
