# Written by scripts/sync. Do not edit it by hand.
const DETECTORS = (
    :AutoDetector,
    :MAF,
    :RealNVP,
    :SPTN,
    :FFJORD,
    :PlanarFlow,
    :RadialFlow,
    :SPN,
    :DeepSVDD,
    :Autoencoder,
    :PCA,
    :KNN,
    :OCSVM,
    :LOF,
    :IForest,
)
