const lr = 0.01
input x: [N]
input y: [N]
param a = 0
param b = 0
output p = a * x + b
loss = mse(p, y)
data { train = "line.csv", validation = 0.25, test = 0.25 }
train { optimizer = sgd(lr=lr), epochs = 4, batch = 4 }
