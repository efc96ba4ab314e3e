input past: [N, 3] from "sales" at range(-3, 0)
input sales: [N]
output forecast = unscale(dense(zscore(past), 1)[:, 0], sales)
loss = mse(forecast, sales)
data { train = "sales.csv", test = 0.2 }
train { optimizer = adam(lr=0.05), epochs = 8, batch = 8 }
