input day: [N]
input sales: [N]
param a = 50
param k = 0.01
output p = a * exp(k * day)
loss = sse(p, sales)
data { train = "sales.csv" }
train { optimizer = levenberg_marquardt() }
