input x: [N, F] from rest
input y: [N] of C
output p = x |> zscore |> dense(C) |> softmax
output guess = argmax(p)
loss = cross_entropy(p, y)
train { optimizer = adam(lr=0.1), epochs = 3 }
data { train = "typed.parquet", categorical = ["id", "code"], missing_values = [-999.9] }
