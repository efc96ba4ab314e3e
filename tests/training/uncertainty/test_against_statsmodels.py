"""Estimates, errors and bands, against statsmodels and lmfit."""

import numpy as np
import pytest
from scipy import special

import graphdl

sm = pytest.importorskip("statsmodels.api")
pd = pytest.importorskip("pandas")
smf = pytest.importorskip("statsmodels.formula.api")

RANDOM = np.random.default_rng(0)
ROWS = 3000
X = RANDOM.normal(size=(ROWS, 3)) * [1, 30, 0.01] + [0, 100, 0]
SHOP = RANDOM.integers(25, size=ROWS)
SCORE = X @ [0.5, -0.02, 20] + 2 + RANDOM.normal(size=25)[SHOP] / 3
TABLE = pd.DataFrame(X, columns=list("abc")).assign(
    shop=SHOP,
    u=RANDOM.uniform(0.2, 3, ROWS),
    times=RANDOM.integers(1, 5, ROWS),
    y=SCORE + RANDOM.normal(size=ROWS) * (1 + abs(X[:, 0])),
    flag=1.0 * (RANDOM.logistic(size=ROWS) < SCORE),
    count=RANDOM.poisson(np.exp(SCORE)),
    sex=RANDOM.choice(["female", "male"], ROWS),
    site=RANDOM.choice(["east", "north", "west"], ROWS),
    kind=np.array(list("pqr"))[(np.outer(SCORE, [0, 1, -1]) + RANDOM.gumbel(size=(ROWS, 3))).argmax(1)],
)
DESIGN = np.column_stack([X, np.ones(ROWS)])
LINEAR = 'input x: [N, 3] from ["a", "b", "c"]; param w: [3] = 0; param b = 0; output s = x @ w + b\n'
# By name: the rest of the model, and the same in statsmodels
MODELS = {
    "ordinary": ("input y: [N]; loss = mse(s, y)", lambda: sm.OLS(TABLE.y, DESIGN)),
    "weighted": (
        "input y: [N]; input u: [N]; loss = sum(u * (y - s) ** 2) / sum(u)",
        lambda: sm.WLS(TABLE.y, DESIGN, TABLE.u),
    ),
    "logistic": (
        "input flag: [N]; loss = 7 * N * binary_cross_entropy(sigmoid(s), flag)",
        lambda: sm.Logit(TABLE.flag, DESIGN),
    ),
    "poisson": ("input count: [N]; loss = poisson(exp(s), count)", lambda: sm.Poisson(TABLE["count"], DESIGN)),
}


def fitted(text, data=TABLE, backend="numpy", **settings):
    model = graphdl.loads(text, backend=backend)
    assert model.fit(data, **settings).converged
    return model


def solved(model, **options):
    return model.fit(**options) if isinstance(model, sm.WLS) else model.fit(disp=0, tol=1e-12, **options)


def column(model, key):
    return [getattr(row, key) for row in model.summary().estimates.values()]


def assert_table(model, expected, order=slice(None)):
    ends = np.asarray(expected.conf_int()).reshape(-1, 2)
    wanted = {"value": expected.params, "error": expected.bse, "low": ends[:, 0], "high": ends[:, 1]}
    for key, numbers in wanted.items():
        np.testing.assert_allclose(column(model, key), np.asarray(numbers).ravel("F")[order], rtol=1e-6, err_msg=key)


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("kind", ["classical", "robust", "clustered"])
@pytest.mark.parametrize("name", MODELS)
def test_regression(name, kind, backend):
    text, reference = MODELS[name]
    text += '\noutput band = interval(s, 0.9)\ndata { group = "shop" }' if kind != "robust" else ""
    model = fitted(LINEAR + text, backend=backend, errors="classical" if kind == "classical" else "robust")
    is_squares = name in ("ordinary", "weighted")
    options = {
        "classical": {},
        "robust": {"cov_type": "HC1" if is_squares else "HC0"},
        "clustered": {"cov_type": "cluster", "cov_kwds": {"groups": SHOP}},
    }
    expected = solved(reference(), use_t=is_squares, **options[kind])
    assert_table(model, expected)
    np.testing.assert_allclose(model.covariance, expected.cov_params(), rtol=1e-6)
    np.testing.assert_allclose(np.append(model.errors["w"], model.errors["b"]), expected.bse, rtol=1e-6)
    assert kind in model.summary().notes[0]
    if kind != "robust":
        band = expected.t_test(DESIGN[:9]).conf_int(0.1)
        np.testing.assert_allclose(model.predict({"x": X[:9]})["band"], band, rtol=1e-6)


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("name", ["ordinary", "weighted"])
def test_the_band_for_a_new_measurement(name, backend):
    text, reference = MODELS[name]
    model = fitted(f"{LINEAR}{text}\noutput new = interval(x @ w + b, 0.99, observation=true)", backend=backend)
    weights = TABLE.u[:9].to_numpy() if name == "weighted" else None
    expected = reference().fit().get_prediction(DESIGN[:9], weights=weights).conf_int(obs=True, alpha=0.01)
    np.testing.assert_allclose(model.predict(TABLE[:9])["new"], expected, rtol=1e-8)


def test_clusters_are_those_of_the_training_rows():
    model = graphdl.loads(LINEAR + MODELS["ordinary"][0] + '\ndata { group = "shop", test = 0.3 }', backend="numpy")
    sets = model.prepare(TABLE)
    model.fit(sets, errors="robust")
    rows = sets.train.index
    reference = sm.OLS(TABLE.y[rows], DESIGN[rows])
    assert_table(model, reference.fit(cov_type="cluster", cov_kwds={"groups": SHOP[rows]}, use_t=True))


def test_rows_of_weight_0_are_no_measurements():
    table, kept = TABLE.assign(times=1 * (TABLE.times > 2)), TABLE.times > 2
    expected = sm.OLS(TABLE.y[kept], DESIGN[kept]).fit()
    for loss in ("sum(times * (s - y) ** 2)", "mean(where(times, s - y, 0) ** 2)"):
        assert_table(fitted(f"{LINEAR}input y: [N]; input times: [N]; loss = {loss}", table), expected)


def test_whole_row_weights_are_counts_and_others_get_the_sandwich():
    text = LINEAR + "input flag: [N]; input {0}: [N]; loss = binary_cross_entropy(sigmoid(s), flag, row_weights={0})"
    binomial = sm.families.Binomial()
    assert_table(fitted(text.format("times")), solved(sm.GLM(TABLE.flag, DESIGN, binomial, freq_weights=TABLE.times)))
    expected = solved(sm.GLM(TABLE.flag, DESIGN, binomial, var_weights=TABLE.u), cov_type="HC0")
    assert_table(fitted(text.format("u")), expected)


@pytest.mark.parametrize("loss", ["mean(exp(s) - count * s)", "1e6 * sum(exp(s) - count * s) + 0 * l2(w)"])
def test_a_likelihood_written_by_hand_gets_the_sandwich_at_any_scale(loss):
    expected = solved(MODELS["poisson"][1](), cov_type="HC0")
    assert_table(fitted(f"{LINEAR}input count: [N]; loss = {loss}"), expected)


@pytest.mark.parametrize(
    "loss", ["rmse(s, y)", "mse(s, y) / σ ** 2 / 2 + log(σ)", "sse(s, y) / σ ** 2 + 2 * N * log(σ)", "log(sse(s, y))"]
)
def test_a_function_of_sums_gets_the_sandwich(loss):
    model = fitted(f"{LINEAR}input y: [N]; param σ = 1 in [0.01, inf]; loss = {loss}")
    expected = sm.OLS(TABLE.y, DESIGN).fit(cov_type="HC0")
    np.testing.assert_allclose(model.errors["w"], expected.bse[:3], rtol=1e-6)
    if "σ" in loss:
        squares = expected.resid**2
        assert model.errors["σ"] == pytest.approx(squares.std(ddof=0) / 2 / np.sqrt(squares.mean() * ROWS), rel=1e-6)


def test_the_sandwich_of_hubers_loss():
    model = fitted(LINEAR + "input y: [N]; loss = huber(s, y)")
    residuals = model.predict(TABLE)["s"] - TABLE.y.to_numpy()
    inner, scores = DESIGN[abs(residuals) <= 1], DESIGN * residuals.clip(-1, 1)[:, None]
    bread = np.linalg.inv(inner.T @ inner)
    np.testing.assert_allclose(model.covariance, bread @ scores.T @ scores @ bread, rtol=1e-6)


def test_a_score_of_exactly_0_has_its_gradient():
    text = "input y: [N]; param b = 0; loss = binary_cross_entropy(sigmoid(b + 0 * y), y)"
    assert fitted(text, {"y": np.arange(100) % 2}, errors="robust").errors["b"] == pytest.approx(0.2)


@pytest.mark.parametrize(
    "prediction",
    [
        "param w: [F]; param b = 0; s = x @ w + b",
        "param w: [F]; param b = 0; s = b + sum(minmax(x) * w, -1)",
        "s = x |> zscore |> dense(1) |> reshape([N]) |> unscale(y)",
    ],
)
def test_categories_are_contrasts_in_the_units_of_the_data(prediction):
    model = fitted(f'input x: [N, F] from ["sex", "site", "a", "b"]; input y: [N]\n{prediction}\nloss = mse(s, y)')
    assert_table(model, smf.ols("y ~ sex + site + a + b", TABLE).fit(), [1, 2, 3, 4, 5, 0])
    names = [name.removeprefix("dense_1.") for name in model.summary().estimates]
    assert names == ["w[sex=male]", "w[site=north]", "w[site=west]", "w[a]", "w[b]", "b"]
    assert "contrasts with sex=female, site=east" in model.summary()
    weights, _ = model.errors.values()
    assert np.isnan(weights).ravel().tolist() == [True] * 5 + [False] * 2


def test_a_single_slope_is_in_the_units_of_the_data():
    model = fitted("input b: [N]; input y: [N]; param k = 0; param c = 0; loss = mse(k * zscore(b) + c, y)")
    assert_table(model, smf.ols("y ~ b", TABLE).fit(), [1, 0])
    assert column(model, "scaled") == list(model.params.values())


@pytest.mark.parametrize("seed", range(6))
def test_random_weights_that_overflow_are_no_bar(seed):
    table = TABLE.assign(b=TABLE.b * 100)
    text = 'input x: [N, 2] from ["a", "b"]; input count: [N, 1]; loss = poisson(exp(dense(x, 1)), count)'
    assert_table(fitted(text, table, seed=seed), solved(smf.poisson("count ~ a + b", table)), [1, 2, 0])


def test_the_normaliser_of_a_density_is_no_penalty():
    density = "k * log(r) - lgamma(k) + (k - 1) * log(u) - r * u"
    model = fitted(f"input u: [N]; param k = 1 in [0, inf]; param r = 1 in [0, inf]; loss = -sum({density})")
    k, r = model.params.values()
    scores = np.column_stack([np.log(r * TABLE.u) - special.digamma(k), k / r - TABLE.u])
    inverse = np.linalg.inv(ROWS * np.array([[special.polygamma(1, k), -1 / r], [-1 / r, k / r**2]]))
    np.testing.assert_allclose(model.covariance, inverse @ scores.T @ scores @ inverse, rtol=1e-6)


def test_a_scaled_target_is_undone_too():
    model = fitted('input x: [N, F] from ["sex", "a"]; input y: [N]; loss = mse(dense(zscore(x), 1), zscore(y))')
    assert_table(model, smf.ols("y ~ sex + a", TABLE).fit(), [1, 2, 0])


@pytest.mark.parametrize(
    "prediction",
    [
        "c + k * zscore(a) - q * zscore(b)",
        "c + k * zscore(b) + q * zscore(b) ** 2",
        "c + k * zscore(a) + q * zscore(a) * zscore(b)",
        "c + k * zscore(a) + q * (zscore(a) * zscore(b))",
        "unscale(c + k * a + q * a * a, y)",
    ],
)
def test_scaling_is_not_undone_for_only_some_terms_of_a_sum(prediction):
    head = "input a: [N]; input b: [N]; input y: [N]; param c = 0; param k = 0; param q = 0\n"
    model = fitted(f"{head}loss = mse({prediction}, y)")
    assert column(model, "value") == list(model.params.values())
    assert "own units" not in model.summary()


@pytest.mark.parametrize(
    "text",
    [
        'input x: [N, F] from ["sex", "site"]; param w: [F]; s = x @ w',
        "input sex: [N] of A; input site: [N] of B; param v: [A]; param w: [B]; s = v[sex] + w[site]",
    ],
)
def test_with_no_bias_the_first_factor_keeps_all_its_categories(text):
    model = fitted(f"input y: [N]; {text}; loss = mse(s, y)")
    assert_table(model, smf.ols("y ~ 0 + sex + site", TABLE).fit())
    assert model.summary().endswith("contrasts with site=east")


def test_scaled_categories_with_no_bias_are_still_contrasts():
    head = 'input x: [N, F] from ["site"]; input count: [N]; param w: [F] = 0; param rate = 1\n'
    model = fitted(f"{head}loss = poisson(rate * exp(zscore(x) @ w), count)")
    expected = solved(smf.poisson("count ~ site", TABLE))
    np.testing.assert_allclose(column(model, "value")[:2], expected.params[1:], rtol=1e-6)
    np.testing.assert_allclose(column(model, "error")[:2], expected.bse[1:], rtol=1e-6)


@pytest.mark.parametrize("effect", ["e[site]", "one_hot(site, S) @ e"])
def test_the_effects_of_a_class_input(effect):
    head = "input site: [N] of S; input a: [N]; input count: [N]; param e: [S] = 0; param k = 0\n"
    model = fitted(f"{head}param b = 0; loss = poisson(exp({effect} + k * a + b), count)")
    assert_table(model, solved(smf.poisson("count ~ site + a", TABLE)), [1, 2, 3, 0])
    assert list(model.summary().estimates) == ["e[site=north]", "e[site=west]", "k", "b"]
    model = fitted(f"{head}loss = poisson(exp({effect} + k * a), count)")
    assert_table(model, solved(smf.poisson("count ~ 0 + site + a", TABLE)))


@pytest.mark.parametrize("errors", ["classical", "robust"])
def test_softmax_regression_is_contrasts_with_the_first_class(errors):
    text = 'input x: [N, F] from ["sex", "a"]; input kind: [N] of C; output p = x |> zscore |> dense(C) |> softmax\n'
    model = fitted(text + "loss = cross_entropy(p, kind); output band = interval(p)", errors=errors)
    table = TABLE.assign(kind=pd.factorize(TABLE.kind, sort=True)[0])
    expected = solved(smf.mnlogit("kind ~ sex + a", table), cov_type="HC0" if errors == "robust" else "nonrobust")
    assert_table(model, expected, [1, 4, 2, 5, 0, 3])
    assert list(model.summary().estimates)[1::3] == ["dense_1.w[sex=male, kind=r]", "dense_1.b[kind=q]"]
    found = model.predict(TABLE[:5])
    assert (found["band"][..., 0] < found["p"]).all() and (found["p"] < found["band"][..., 1]).all()


def test_each_of_several_targets_has_its_own_variance():
    text = 'input x: [N, 3] from ["a", "b", "c"]; input y: [N, 2] from ["y", "count"]; p = dense(x, 2)\n'
    text += "loss = mse(p, y); output new = interval(p, observation=true)\n"
    model = fitted(text + 'w = params("*.w")[0]; output gap = w[0, 0] - w[0, 1]')
    for at, target in enumerate(("y", "count")):
        expected = sm.OLS(TABLE[target], DESIGN).fit()
        np.testing.assert_allclose(model.errors["dense_1.w"][:, at], expected.bse[:3], rtol=1e-8)
        band = expected.get_prediction(DESIGN[:4]).conf_int(obs=True)
        np.testing.assert_allclose(model.predict({"x": X[:4]})["new"][:, at], band, rtol=1e-8)
    estimates = model.summary().estimates
    assert estimates["gap"].error == pytest.approx(sm.OLS(TABLE.y - TABLE["count"], DESIGN).fit().bse.iloc[0])
    assert "dense_1.w[a, count]" in estimates


@pytest.mark.parametrize("errors", ["classical", "robust"])
def test_a_regression_on_the_row_before(errors):
    y = TABLE.y.to_numpy()
    model = fitted("input y: [N]; param φ = 0; param c = 0; loss = mse(φ * y[:-1] + c, y[1:])", errors=errors)
    reference = sm.OLS(y[1:], sm.add_constant(y[:-1], prepend=False))
    assert_table(model, reference.fit(cov_type="HC1" if errors == "robust" else "nonrobust", use_t=True))


@pytest.mark.parametrize("optimizer", ["levenberg_marquardt()", "lbfgs()"])
def test_a_weighted_curve_against_lmfit(optimizer):
    lmfit = pytest.importorskip("lmfit")
    t = np.linspace(0, 10, 40)
    deviation = 0.05 + t / 100
    y = 5 * np.exp(-0.4 * t) + deviation * np.random.default_rng(1).normal(size=40)
    text = """input t: [N]; input y: [N]; input σ: [N]; param a = 1; param k = 1
        output ŷ = a * exp(-k * t); output half_life = log(2) / k; output band = interval(ŷ, 0.95)
        loss = sum(((ŷ - y) / σ) ** 2)"""
    model = fitted(text, {"t": t, "y": y, "σ": deviation}, optimizer=optimizer)
    curve = lmfit.Model(lambda t, a, k: a * np.exp(-k * t))
    params = curve.make_params(a=1, k=1)
    params.add("half_life", expr="log(2) / k")
    expected = curve.fit(y, params, t=t, weights=1 / deviation, fit_kws={"xtol": 1e-14, "ftol": 1e-14})
    np.testing.assert_allclose(column(model, "error"), [x.stderr for x in expected.params.values()], rtol=1e-4)
    band = model.predict({"t": t})["band"]
    np.testing.assert_allclose(np.diff(band)[:, 0] / 2, expected.eval_uncertainty(sigma=0.95), rtol=1e-3)


@pytest.mark.parametrize("errors", ["classical", "robust"])
@pytest.mark.parametrize("target", ["y", "flag"])
def test_lags_stay_within_their_groups(target, errors):
    s = "φ * v[:-1] + c"
    loss = f"mse({s}, v[1:])" if target == "y" else f"binary_cross_entropy(sigmoid({s}), v[1:])"
    text = f'input v: [N] from "{target}"; param φ = 0; param c = 0; loss = {loss}; data {{ group = "shop" }}'
    table = TABLE.assign(before=TABLE.groupby("shop")[target].shift()).dropna()
    reference = (sm.OLS if target == "y" else sm.Logit)(table[target], sm.add_constant(table.before, prepend=False))
    options = {"cov_type": "cluster", "cov_kwds": {"groups": table.shop}} if errors == "robust" else {}
    assert_table(fitted(text, errors=errors), solved(reference, use_t=target == "y", **options))


def test_gaps_have_coefficients_of_their_own():
    table = TABLE.assign(a=TABLE.a.mask(SHOP == 0), sex=TABLE.sex.mask(SHOP == 1))
    text = "input x: [N, F] from rest; input y: [N]; output p = dense(zscore(x), 1); loss = mse(p, y)"
    model = fitted(text, table[["sex", "a", "y"]])
    filled = table.assign(a=table.a.fillna(table.a.median()), sex=table.sex.fillna("missing"), gap=1 * (SHOP == 0))
    assert_table(model, smf.ols("y ~ sex + a + gap", filled).fit(), [1, 2, 3, 4, 0])
    assert "dense_1.w[a=missing]" in model.summary()


def test_a_column_far_from_0_is_still_determined():
    table = TABLE.assign(year=2020 + TABLE.times)
    text = "input year: [N]; input count: [N]; param k = 0; param b = 0; loss = poisson(exp(k * year + b), count)"
    assert_table(fitted(text, table), smf.poisson("count ~ year", table).fit(disp=0), [1, 0])
