"""The names of version 0.1.0. A built-in that came later gives way to a metric or a registered op of its name."""

# The last lines name the ops that models cannot call.
_NAMES = """
False N None True abs accuracy arange argmax argmin attention auc avgpool batchnorm binary_cross_entropy box_blur clip
concat conv conv1d conv2d conv2d_transpose conv_transpose convolve cos cross_entropy dense dot dropout elu embedding erf
exp expm1 eye f1 false fitted flatten floor gaussian_blur gelu glorot grad gru he huber inf l1 l2 laplacian layernorm
leaky_relu len linspace log log1p log_softmax logsumexp lstm mae matmul max maximum maxpool mean min minimum minmax mse
none normal one_hot ones pad params pca pi polynomial precision r2 random_crop random_flip random_normal random_uniform
range recall relu reshape rmse sharpen sigmoid sign silu sin sobel_x sobel_y softmax softplus solve sqrt sse stack std
stop_gradient str sum take tanh training transpose true uniform unscale upsample var where whiten zeros zscore

add attend cast column_deviation column_mean column_min column_range column_size constant contract divide equal
floor_divide gather greater greater_equal identity if_training index iota is_constant kernel_layout less less_equal
logical_and logical_not logical_or mix mod multiply negative normalise_batch not_equal place power principal_axes
principal_components reduce regroup require roc_areas rows_of scatter size solve_matrices subtract top_bits variable
view
"""

RESERVED_NAMES = frozenset(_NAMES.split())
