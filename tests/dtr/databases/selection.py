"""The entries that must be replayed, and the quick slice."""

import zlib

_FUNCTIONAL = """
    linear bilinear conv1d conv2d conv3d conv_transpose2d embedding embedding_bag
    batch_norm layer_norm group_norm instance_norm rms_norm normalize
    relu relu6 leaky_relu prelu elu gelu silu mish glu hardswish softplus logsigmoid
    dropout dropout2d scaled_dot_product_attention
    max_pool2d avg_pool2d adaptive_avg_pool2d interpolate.nearest interpolate.bilinear
    pad.constant pad.reflect unfold pixel_shuffle grid_sample
    cross_entropy nll_loss mse_loss l1_loss smooth_l1_loss kl_div ctc_loss
    binary_cross_entropy binary_cross_entropy_with_logits cosine_similarity
"""
_OPERATORS = """
    add sub mul div.no_rounding_mode neg abs pow sqrt rsqrt exp log sin cos tanh sigmoid erf
    clamp where lerp addcmul addcdiv maximum eq gt masked_fill tril triu
    mm bmm addmm baddbmm matmul einsum
    sum mean var std amax argmax cumsum logsumexp linalg.vector_norm softmax log_softmax
    cat stack clone repeat flip roll gather scatter scatter_add index_select index_add index_put
    __getitem__ bfloat16 zeros ones full arange zeros_like randn rand_like bernoulli
"""
_MODULES = """
    Linear Conv2d ConvTranspose2d Embedding BatchNorm2d LayerNorm GroupNorm MaxPool2d GELU
    RNN GRU LSTM LSTMCell MultiheadAttention TransformerEncoderLayer CrossEntropyLoss
"""

# The ordinary operators of training. Keeping their results in memory is a failure.
TRAINING = [
    *_OPERATORS.split(),
    *(f"nn.functional.{name}" for name in _FUNCTIONAL.split()),
    *(f"nn.{name}" for name in _MODULES.split()),
]

# Here upstream allocates a tensor itself and writes a managed result into it, mostly in backward.
_PLAIN_WRITES = """
    cummax cummin kthvalue max.reduction_with_dim min.reduction_with_dim median nanmedian mode
    quantile nanquantile sort msort topk trace matrix_exp masked.median masked.amax masked.amin
    nn.functional.one_hot linalg.matrix_rank linalg.matrix_rank.hermitian linalg.pinv
    bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_left_shift bitwise_right_shift
"""
PLAIN_WRITES = _PLAIN_WRITES.split()

OPTIMIZERS = ["SGD", "AdamW", "SparseAdam"]


def is_quick(name):
    """The named entries, and a tenth of the others that is the same on every pin."""
    return name in {*TRAINING, *PLAIN_WRITES, *OPTIMIZERS} or zlib.crc32(name.encode()) % 10 == 0
