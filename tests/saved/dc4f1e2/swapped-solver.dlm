input x: [N, F] from ["leaves", "height", "colour"]
input weight: [N]
output p = dense(x, 1)
loss = mse(p, weight)
metric r2 = r2(weight, p)
data { train = "plants.csv", validation = folds(3) }
