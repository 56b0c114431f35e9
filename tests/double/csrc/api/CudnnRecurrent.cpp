// cuDNN's recurrent layers. Torch checks how their weights are laid out.

#include "api/Cudnn.h"
#include "api/Stubs.h"
#include "card/Machine.h"

using namespace cuda_double;

struct cudnnRNNDataStruct {
  size_t tokens = 0;
};

// A pass is one direction of one layer. The weights are the matrices of every
// pass, and then the biases of every pass.
struct cudnnRNNStruct {
  cudnnDataType_t type;
  int gates;
  int directions;
  int passes;
  int input_size;
  int hidden_size;
  int output_size;

  size_t bytes(size_t elements) const {
    return elements *
        (type == CUDNN_DATA_DOUBLE      ? 8
             : type == CUDNN_DATA_FLOAT ? 4
                                        : 2);
  }

  // One matrix for each gate's input, one for its state, and the projection.
  std::vector<int> matrixShape(int pass, int matrix) const {
    if (matrix == 2 * gates) {
      return {1, output_size < hidden_size ? output_size : 0, hidden_size};
    }
    const int inputs =
        pass < directions ? input_size : directions * output_size;
    return {1, hidden_size, matrix < gates ? inputs : output_size};
  }

  size_t matrixOffset(int pass, int matrix) const {
    const int per_pass = 2 * gates + 1;
    size_t elements = 0;
    for (int i = 0; i < pass * per_pass + matrix; ++i) {
      const std::vector<int> shape = matrixShape(i / per_pass, i % per_pass);
      elements += static_cast<size_t>(shape[1]) * shape[2];
    }
    return bytes(elements);
  }

  size_t biasOffset(int pass, int bias) const {
    return matrixOffset(passes, 0) +
        bytes((pass * 2 * gates + bias) * hidden_size);
  }
};

CUDNN_DESCRIPTOR(RNN, cudnnRNNStruct)
CUDNN_DESCRIPTOR(RNNData, cudnnRNNDataStruct)

cudnnStatus_t cudnnSetRNNDescriptor_v8(
    cudnnRNNDescriptor_t rnn,
    cudnnRNNAlgo_t,
    cudnnRNNMode_t cell,
    cudnnRNNBiasMode_t,
    cudnnDirectionMode_t direction,
    cudnnRNNInputMode_t,
    cudnnDataType_t type,
    cudnnDataType_t,
    cudnnMathType_t,
    int32_t input_size,
    int32_t hidden_size,
    int32_t projection_size,
    int32_t layers,
    cudnnDropoutDescriptor_t,
    uint32_t) {
  rnn->type = type;
  rnn->gates = cell == CUDNN_LSTM ? 4 : cell == CUDNN_GRU ? 3 : 1;
  rnn->directions = direction == CUDNN_BIDIRECTIONAL ? 2 : 1;
  rnn->passes = layers * rnn->directions;
  rnn->input_size = input_size;
  rnn->hidden_size = hidden_size;
  rnn->output_size = projection_size > 0 ? projection_size : hidden_size;
  return CUDNN_STATUS_SUCCESS;
}

STUB(
    cudnnSetRNNDataDescriptor,
    cudnnRNNDataDescriptor_t data,
    cudnnDataType_t,
    cudnnRNNDataLayout_t,
    int steps,
    int batch) {
  data->tokens = static_cast<size_t>(steps) * batch;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(
    cudnnHandle_t,
    cudnnRNNDescriptor_t rnn,
    size_t* bytes) {
  *bytes = rnn->biasOffset(rnn->passes, 0);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(
    cudnnHandle_t,
    cudnnRNNDescriptor_t rnn,
    int32_t pass,
    size_t,
    const void* weights,
    int32_t index,
    cudnnTensorDescriptor_t matrix,
    void** matrix_address,
    cudnnTensorDescriptor_t bias,
    void** bias_address) {
  char* start = static_cast<char*>(const_cast<void*>(weights));
  if (matrix != nullptr) {
    const std::vector<int> shape = rnn->matrixShape(pass, index);
    *matrix = {rnn->type, shape, {shape[1] * shape[2], shape[2], 1}};
    *matrix_address = start + rnn->matrixOffset(pass, index);
  }
  if (bias != nullptr) {
    *bias = {rnn->type, {1, rnn->hidden_size, 1}, {rnn->hidden_size, 1, 1}};
    *bias_address = start + rnn->biasOffset(pass, index);
  }
  return CUDNN_STATUS_SUCCESS;
}

// A guess of the right order: one layer's gates to work in, and every pass's
// gates and state for backward.
cudnnStatus_t cudnnGetRNNTempSpaceSizes(
    cudnnHandle_t,
    cudnnRNNDescriptor_t rnn,
    cudnnForwardMode_t mode,
    cudnnRNNDataDescriptor_t input,
    size_t* workspace,
    size_t* reserve) {
  const size_t state = rnn->bytes(input->tokens * rnn->hidden_size);
  *workspace = state * rnn->gates * rnn->directions;
  if (reserve != nullptr) {
    const bool training = mode == CUDNN_FWD_MODE_TRAINING;
    *reserve = training ? state * (rnn->gates + 1) * rnn->passes : 0;
  }
  return CUDNN_STATUS_SUCCESS;
}

LAUNCHES(cudnnRNNForward)
LAUNCHES(cudnnRNNBackwardData_v8)
LAUNCHES(cudnnRNNBackwardWeights_v8)

CUDNN_EMPTY_DESCRIPTOR(Dropout)
SUCCEEDS(cudnnSetDropoutDescriptor)
SUCCEEDS(cudnnRestoreDropoutDescriptor)

cudnnStatus_t cudnnDropoutGetStatesSize(cudnnHandle_t, size_t* bytes) {
  *bytes = 1 << 20;
  return CUDNN_STATUS_SUCCESS;
}
