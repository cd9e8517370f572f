#!/bin/sh
# Plays the experiments of docs/results.md: those named as arguments, or all of them.
# Run it from the root of the repository. Each experiment resumes, and has a folder under $OUT.
set -eu
: "${MNIST:?name the folder of MNIST}" "${FASHION:?name the folder of Fashion-MNIST}"
OUT=${OUT:-comparison}
ROBUSTNESS=benchmarks/strategies/robustness.toml
OTHERS=fedprox,pfedme,per-fedavg,tv-fedavg,tv-fedavg-4411,tv-fedavg-6211,tv-fedavg-equal-shares
OTHERS=$OTHERS,tv-fedavg-data-shares,topsis,vikor,vikor-topsis,graded-shapley
OTHERS=$OTHERS,graded-shapley-grade-only,graded-shapley-value-only,graded-shapley-ungraded,fedtsv
OTHERS=$OTHERS,leave-one-out,cgsv,shapfed,s-fedavg,afedsv,median,trimmed-mean,multi-krum

compare() {
    name=$1
    shift
    echo "$name"
    fedquorum compare "$@" --out "$OUT/$name" --workers "${WORKERS:-1}"
}

mnist() { compare "$@" --set data.path="$MNIST"; }

fashion() { compare "$@" --set data.name=fashion-mnist --set data.path="$FASHION"; }

both() {
    experiment=$1
    shift
    mnist "$experiment-mnist" "$@"
    fashion "$experiment-fashion" "$@"
}

play() {
    case $1 in
    scenarios)
        both scenarios $ROBUSTNESS --strategies quorum,fedavg-honest --scenarios all \
            --evaluate-every 15 ;;
    undefended)
        both undefended $ROBUSTNESS --strategies fedavg --scenarios all --evaluate-every 15 ;;
    presets)
        fashion presets $ROBUSTNESS --strategies $OTHERS --scenarios lied-loss \
            --evaluate-every 15 ;;
    survivors)
        fashion survivors $ROBUSTNESS --scenarios skewed,flipped-skewed,turncoat \
            --evaluate-every 15 --strategies "graded-shapley-value-only graded-shapley-ungraded
                fedtsv leave-one-out cgsv afedsv multi-krum" ;;
    runner-up)
        fashion runner-up $ROBUSTNESS --strategies fedtsv --scenarios all --evaluate-every 15 ;;
    long)
        both long $ROBUSTNESS --rounds 100 --set training.steps=20 --strategies quorum \
            --scenarios plain,skewed --evaluate-every 100 ;;
    fifty)
        both fifty $ROBUSTNESS --nodes 50 --set training.steps=20 --seeds 8001 \
            --strategies quorum,fedavg-honest --scenarios skewed,flipped,turncoat,replay \
            --evaluate-every 15 ;;
    cnn)
        mnist cnn $ROBUSTNESS --rounds 8 --set model.name=cnn --set training.steps=20 \
            --strategies quorum,fedavg-honest --scenarios plain,flipped,turncoat,replay \
            --seeds 8001 --evaluate-every 8 ;;
    grading)
        mnist grading examples/papers/grading.toml --seeds 0 --target 0.89 \
            --strategies "graded-shapley graded-shapley-grade-only graded-shapley-value-only
                s-fedavg afedsv shapfed fedavg" ;;
    grading-ungraded)
        mnist grading-ungraded examples/papers/grading.toml --seeds 0 --target 0.89 \
            --strategies graded-shapley-ungraded --set rules.invited=10 ;;
    tv-fedavg)
        mnist tv-fedavg examples/papers/tv-fedavg.toml --seeds 0 --target 0.9 \
            --strategies "tv-fedavg fedavg topsis vikor vikor-topsis tv-fedavg-equal-shares
                tv-fedavg-data-shares per-fedavg pfedme" ;;
    fedtsv)
        mnist fedtsv examples/papers/fedtsv.toml --evaluate-every 20 --target 0.75 \
            --strategies fedtsv,fedavg,cgsv,leave-one-out,quorum ;;
    fedtsv-cifar10)
        compare fedtsv-cifar10 examples/papers/fedtsv-cifar10.toml --rounds 10 --seeds 0 \
            --strategies fedtsv --evaluate-every 10 --set data.name=image-folder \
            --set data.path="${CIFAR:?name a folder with train and test}/train" \
            --set data.test_path="$CIFAR/test" ;;
    *)
        echo "there is no experiment $1" >&2
        exit 2 ;;
    esac
}

[ $# -gt 0 ] || set -- scenarios undefended presets survivors runner-up long fifty cnn \
    grading grading-ungraded tv-fedavg fedtsv fedtsv-cifar10
for wanted in "$@"; do
    play "$wanted"
done
