input x: [N, 3]
input count: [N]
input y: [N] of 2
output p = sigmoid(dense(x, 1)[:, 0] + count / 10)
loss = binary_cross_entropy(p, y)
metric auc = auc(p, y)
data { train = "arrays.npz", test = 0.25 }
train { optimizer = rmsprop(), epochs = 8, batch = 4, precision = "float64" }
