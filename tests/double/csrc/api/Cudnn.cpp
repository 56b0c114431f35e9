// cuDNN's handles and tensors, and the layers that have functions of their own.

#include "api/Cudnn.h"

#include "api/Stubs.h"
#include "card/Machine.h"

#include <algorithm>

using namespace cuda_double;

namespace {

cudnnStatus_t wantsScratch(size_t* bytes) {
  *bytes = 4096;
  return CUDNN_STATUS_SUCCESS;
}

} // namespace

HANDLE_FUNCTIONS(cudnnCreate, cudnnDestroy, cudnnSetStream)

STUB(cudnnGetStream, Handle* handle, void** stream) {
  *stream = handle->stream;
  return CUDNN_STATUS_SUCCESS;
}

CUDNN_DESCRIPTOR(Tensor, cudnnTensorStruct)

cudnnStatus_t cudnnSetTensorNdDescriptor(
    cudnnTensorDescriptor_t tensor,
    cudnnDataType_t type,
    int rank,
    const int sizes[],
    const int strides[]) {
  *tensor = {type, {sizes, sizes + rank}, {strides, strides + rank}};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetTensorNdDescriptor(
    cudnnTensorDescriptor_t tensor,
    int room,
    cudnnDataType_t* type,
    int* rank,
    int sizes[],
    int strides[]) {
  *type = tensor->type;
  *rank = tensor->sizes.size();
  std::copy_n(tensor->sizes.begin(), std::min(room, *rank), sizes);
  std::copy_n(tensor->strides.begin(), std::min(room, *rank), strides);
  return CUDNN_STATUS_SUCCESS;
}

CUDNN_EMPTY_DESCRIPTOR(Filter)
SUCCEEDS(cudnnSetFilterNdDescriptor)

LAUNCHES(cudnnBatchNormalizationForwardInference)
LAUNCHES(cudnnBatchNormalizationForwardTrainingEx)
LAUNCHES(cudnnBatchNormalizationBackwardEx)

cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    cudnnHandle_t,
    cudnnBatchNormMode_t,
    cudnnBatchNormOps_t,
    cudnnTensorDescriptor_t,
    cudnnTensorDescriptor_t,
    cudnnTensorDescriptor_t,
    cudnnTensorDescriptor_t,
    cudnnActivationDescriptor_t,
    size_t* bytes) {
  return wantsScratch(bytes);
}

cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    cudnnHandle_t,
    cudnnBatchNormMode_t,
    cudnnBatchNormOps_t,
    cudnnTensorDescriptor_t,
    cudnnTensorDescriptor_t,
    cudnnTensorDescriptor_t,
    cudnnTensorDescriptor_t,
    cudnnTensorDescriptor_t,
    cudnnTensorDescriptor_t,
    cudnnActivationDescriptor_t,
    size_t* bytes) {
  return wantsScratch(bytes);
}

cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
    cudnnHandle_t,
    cudnnBatchNormMode_t,
    cudnnBatchNormOps_t,
    cudnnActivationDescriptor_t,
    cudnnTensorDescriptor_t,
    size_t* bytes) {
  *bytes = 0;
  return CUDNN_STATUS_SUCCESS;
}

CUDNN_EMPTY_DESCRIPTOR(SpatialTransformer)
SUCCEEDS(cudnnSetSpatialTransformerNdDescriptor)
LAUNCHES(cudnnSpatialTfGridGeneratorForward)
LAUNCHES(cudnnSpatialTfGridGeneratorBackward)
LAUNCHES(cudnnSpatialTfSamplerForward)
LAUNCHES(cudnnSpatialTfSamplerBackward)
