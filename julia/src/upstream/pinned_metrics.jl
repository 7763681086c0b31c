"""
The functions of EvalMetrics.jl that upstream's `compute_stats` calls, giving the figures of the pinned library.

No release of EvalMetrics gives them, since upstream pins a branch that was never released, and that samples its curves
differently. That branch on a current Julia would not either: its thresholds are quantiles that fall on the scores
themselves, so the last bit decides, and Julia has changed how `quantile` rounds. A label of 1 marks an anomaly, and a
row is flagged if its score is at least the threshold.
"""
module PinnedMetrics

export ConfusionMatrix

const CURVE_POINTS = 300

struct ConfusionMatrix
    anomalies::Int
    normals::Int
    flagged_anomalies::Int
    flagged_normals::Int
end

function ConfusionMatrix(labels, scores, threshold)
    anomalous, normal = by_class(labels, scores)
    ConfusionMatrix(length(anomalous), length(normal), count(>=(threshold), anomalous), count(>=(threshold), normal))
end

true_positive_rate(counts) = counts.flagged_anomalies / counts.anomalies
false_positive_rate(counts) = counts.flagged_normals / counts.normals

function precision(counts)
    flagged = counts.flagged_anomalies + counts.flagged_normals
    flagged == 0 ? 1.0 : counts.flagged_anomalies / flagged
end

precision(labels, flags) = precision(ConfusionMatrix(labels, flags, 1))

function f1_score(counts)
    right, found = precision(counts), true_positive_rate(counts)
    2 * right * found / (right + found)
end

threshold_at_fpr(labels, scores, rate) = threshold_above(last(by_class(labels, scores)), rate)

function roccurve(labels, scores)
    points = curve(labels, scores) do _, normal
        [threshold_above(normal, rate) for rate in sampled_rates(normal)]
    end
    false_positive_rate.(points), true_positive_rate.(points)
end

function prcurve(labels, scores)
    points = curve(labels, scores) do anomalous, _
        [threshold_missing(anomalous, round(rate; digits=14)) for rate in 1 .- sampled_rates(anomalous)]
    end
    true_positive_rate.(points), precision.(points)
end

function auc_trapezoidal(x, y)
    x, y = issorted(x) ? (x, y) : (reverse(x), reverse(y))
    foldl(+, diff(x) .* (y[1:end-1] .+ y[2:end]) ./ 2)
end

"Return the sorted scores of the anomalies and those of the normal rows."
function by_class(labels, scores)
    length(labels) == length(scores) || throw(DimensionMismatch("there must be one score per label"))
    all(in((0, 1)), labels) || throw(ArgumentError("every label must be 0 or 1"))
    sort(scores[labels .== 1]), sort(scores[labels .== 0])
end

"Count the flagged rows at each threshold. From `CURVE_POINTS` rows on, `sample` chooses the thresholds."
function curve(sample, labels, scores)
    classes = by_class(labels, scores)
    any(isempty, classes) && throw(ArgumentError("a curve needs both anomalies and normal rows"))
    thresholds = length(scores) < CURVE_POINTS ? quantile_thresholds(sort(scores)) : sample(classes...)
    # A quantile beside an infinite score can be NaN. The pinned library then fails, unless all of those come last.
    is_monotone = issorted(thresholds) || issorted(reverse(thresholds))
    is_monotone || throw(ArgumentError("infinite scores leave a curve without an order of its points"))
    # Unlike `>=`, the search ranks -0.0 below 0.0, as the pinned curves do.
    flagged(class, threshold) = length(class) + 1 - searchsortedfirst(class, threshold)
    [ConfusionMatrix(length.(classes)..., flagged.(classes, threshold)...) for threshold in thresholds]
end

sampled_rates(class) = range(1 / length(class), 1; length=CURVE_POINTS)

"Return as many evenly spaced quantiles as there are scores, rounded as on Julia 1.6, and a threshold above them."
function quantile_thresholds(sorted)
    n = length(sorted)
    quantiles = map(range(0, 1; length=n)) do share
        position = n * share + (1 - share)
        index = clamp(trunc(Int, position), 1, n - 1)
        weight, low, high = clamp(position - index, 0, 1), sorted[index], sorted[index+1]
        isfinite(low) && isfinite(high) ? low + weight * (high - low) : (1 - weight) * low + weight * high
    end
    push!(quantiles, nextfloat(last(quantiles)))
end

"Return the greatest number of rows, out of `n`, whose share is at most `rate`."
rows_within(rate, n) = count(rows -> rows / n <= rate, 1:n)

"Return the lowest threshold that flags at most this share of the sorted scores."
threshold_above(sorted, rate) = rate == 1 ? first(sorted) : nextfloat(sorted[end-rows_within(rate, length(sorted))])

"Return the highest threshold that misses at most this share of the sorted scores."
function threshold_missing(sorted, rate)
    score = sorted[min(rows_within(rate, length(sorted)) + 1, end)]
    score == last(sorted) ? last(sorted) : sorted[findfirst(==(score), sorted)]  # the sign of a zero follows from this
end

end
