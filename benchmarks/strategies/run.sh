#!/bin/sh
# Plays the experiments of docs/results.md: those named as arguments, or all of them.
# Run it from the root of the repository. Each experiment resumes, and has a folder under $OUT.
set -eu
: "${MNIST:?name the folder of MNIST}" "${FASHION:?name the folder of Fashion-MNIST}"
OUT=${OUT:-comparison}
HERE=benchmarks/strategies
ROBUSTNESS=$HERE/robustness.toml
PAPERS=examples/papers
ATTACKS=$PWD/$HERE/attacks
SEEDS=${SEEDS:-9001,9002,9003,9004,9005}
EACH="--seeds $SEEDS --evaluate-every 7"
CNN="--seeds $SEEDS --rounds 10 --evaluate-every 5 --set model.name=cnn --set training.steps=20"
YARDSTICKS=fedavg-honest,fedavgm-honest
# With their attackers removed, the other scenarios have the figures of flipped.
DISTINCT=plain,skewed,label-noise,flipped,flipped-skewed,one-class,validation-cheat
UNSKEWED=plain,label-noise,flipped,on-off,one-class,scaled,turncoat,lied-loss,gaussian,lied-samples
UNSKEWED=$UNSKEWED,lied-samples-flipped,little-is-enough,inner-product,free-riders,replay,copiers
UNSKEWED=$UNSKEWED,late-start,validation-cheat
POISONING=skewed,flipped-skewed,$UNSKEWED
BACKDOORS=backdoor,backdoor-single,backdoor-centre,backdoor-blended,backdoor-split,backdoor-scaled
BACKDOORS=$BACKDOORS,backdoor-bounded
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

skews() {
    paper=$1 alphas=$2
    shift 2
    for alpha in $alphas; do
        mnist "$paper-$alpha" "$@" --seeds 0,1,2 --set data.alpha=$alpha
    done
}

hospitals() {
    printf '["%s/processed.cleveland.data"' "${HEART:?name the folder of the heart files}"
    printf ',"%s/processed.%s.data"' "$HEART" hungarian "$HEART" switzerland "$HEART" va
    echo ']'
}

heart() { compare "$@" $HERE/heart.toml --set data.paths="$(hospitals)"; }

honest() {
    size=$1
    shift
    both "honest-$size" $ROBUSTNESS --strategies quorum --set data.alpha=0.1 \
        --set training.steps=20 $EACH "$@"
}

# A name, an attack file, and perhaps a kind of attack on the data that comes before it.
own() {
    before=${3:+"{kind='$3', devices=[0,1,2]},"}
    both "$1" $ROBUSTNESS --strategies quorum $EACH \
        --set attacks="[$before {kind='own', file='$ATTACKS/$2.py', devices=[0,1,2]}]"
}

play() {
    case $1 in
    poisoning)
        both poisoning $ROBUSTNESS --strategies quorum --scenarios $POISONING $EACH
        both poisoning-yardsticks $ROBUSTNESS --strategies $YARDSTICKS --scenarios $DISTINCT $EACH ;;
    backdoors)
        both backdoors $ROBUSTNESS --strategies quorum --scenarios $BACKDOORS $EACH
        both backdoors-clean $ROBUSTNESS --strategies quorum-honest \
            --scenarios backdoor,backdoor-single $EACH
        both backdoors-fedavg $ROBUSTNESS --strategies fedavg --scenarios $BACKDOORS $EACH \
            --seeds 9001 ;;
    adaptive)
        # It needs pip install byzfl.
        export PYTHONPATH="${PYTHONPATH:-}:$ATTACKS"
        for file in byzfl_little byzfl_inner reversed_inside; do own $file $file; done
        own diluted-flips diluted flip-labels
        own diluted-backdoor diluted backdoor
        own faint-backdoor faint backdoor ;;
    honest)
        honest three --nodes 3 --rounds 40
        honest four --nodes 4 --rounds 40
        honest single-classes --rounds 20 --set data.alpha=0.02
        honest hundred --nodes 100 --rounds 6
        honest five-of-hundred --nodes 100 --rounds 50 --set rules.invited=5
        compare honest-converged --rounds 100 --strategies quorum --scenarios plain,skewed $EACH
        heart honest-heart --rounds 60 --strategies quorum $EACH
        heart honest-tiny --rounds 60 --strategies quorum --set model.hidden=2 $EACH ;;
    heart)
        heart heart --strategies quorum,$YARDSTICKS --scenarios $UNSKEWED $EACH ;;
    text)
        : "${REVIEWS:?name the folder that holds pos and neg}"
        compare text --set task=$HERE/reviews.py --set training.optimizer=adam \
            --set training.learning_rate=0.02 --set training.steps=10 --nodes 5 --rounds 10 $EACH \
            --strategies quorum,$YARDSTICKS,fedavg --scenarios plain,flipped,scaled,free-riders,copiers ;;
    short-steps)
        short="$ROBUSTNESS $EACH --strategies quorum,$YARDSTICKS,fedavg --scenarios flipped,scaled"
        both short-sgd $short --set training.learning_rate=0.005 --set training.steps=20
        both short-adam $short --set training.learning_rate=0.0001 --set training.steps=10 \
            --set training.optimizer=adam --set data.partition=iid ;;
    truth)
        for data in "data.path=$MNIST" "data.name=fashion-mnist data.path=$FASHION"; do
            python $HERE/truth.py $ROBUSTNESS $SEEDS nodes=5 rounds=10 training.steps=25 $data
        done
        python $HERE/truth.py $HERE/heart.toml $SEEDS "data.paths=$(hospitals)" ;;
    alike)
        for data in data.name=digits "data.path=$MNIST" "data.name=fashion-mnist data.path=$FASHION"; do
            python $HERE/alike.py $ROBUSTNESS $SEEDS $data
        done
        for data in "data.path=$MNIST" "data.name=fashion-mnist data.path=$FASHION"; do
            python $HERE/alike.py $ROBUSTNESS $SEEDS $data model.name=cnn rounds=10 training.steps=20
        done ;;
    regression)
        compare regression --set data.name=csv --set data.target=-1 --set data.kind=regression \
            --set data.path="${WINE:?name the file of the white wine table}" --nodes 4 --rounds 10 $EACH \
            --strategies quorum,fedavg-honest --scenarios plain,scaled,turncoat ;;
    cost)
        mnist cost $ROBUSTNESS --strategies quorum,gated $EACH ;;
    cnn)
        both cnn $ROBUSTNESS $CNN --strategies quorum --scenarios $POISONING
        both cnn-yardsticks $ROBUSTNESS $CNN --strategies $YARDSTICKS --scenarios $DISTINCT ;;
    cnn-backdoors)
        both cnn-backdoors $ROBUSTNESS $CNN --strategies quorum --scenarios $BACKDOORS
        both cnn-clean $ROBUSTNESS $CNN --strategies quorum-honest --scenarios backdoor
        both cnn-fedavg $ROBUSTNESS $CNN --strategies fedavg --scenarios backdoor --seeds 9001 ;;
    presets)
        fashion presets $ROBUSTNESS --seed 8001 --strategies $OTHERS --scenarios lied-loss \
            --evaluate-every 15 ;;
    survivors)
        fashion survivors $ROBUSTNESS --seed 8001 --scenarios skewed,flipped-skewed,turncoat \
            --evaluate-every 15 --strategies "graded-shapley-value-only graded-shapley-ungraded
                fedtsv leave-one-out cgsv afedsv multi-krum" ;;
    runner-up)
        fashion runner-up $ROBUSTNESS --seed 8001 --strategies fedtsv,gated,fedavg,fedavg-honest \
            --scenarios $POISONING --evaluate-every 15 ;;
    grading)
        mnist grading $PAPERS/grading.toml --seeds 0 --target 0.89 \
            --strategies "graded-shapley graded-shapley-grade-only graded-shapley-value-only
                s-fedavg afedsv shapfed fedavg"
        mnist grading-ungraded $PAPERS/grading.toml --seeds 0 --target 0.89 \
            --strategies graded-shapley-ungraded --set rules.invited=10 ;;
    grading-skews)
        skews grading-five-epochs "0.1 2.0" $PAPERS/grading.toml --target 0.89 --rounds 30 \
            --strategies graded-shapley ;;
    grading-reading)
        skews grading-one-epoch "0.1 0.5 2.0" $PAPERS/grading.toml --target 0.89 \
            --set training.epochs=1 --strategies graded-shapley,shapfed ;;
    tv-fedavg)
        mnist tv-fedavg $PAPERS/tv-fedavg.toml --seeds 0 --target 0.9 \
            --strategies "tv-fedavg fedavg topsis vikor vikor-topsis tv-fedavg-equal-shares
                tv-fedavg-data-shares per-fedavg pfedme" ;;
    tv-fedavg-skews)
        skews tv-fedavg "0.1 0.5 2.0" $PAPERS/tv-fedavg.toml --nodes 20 --target 0.85 \
            --strategies tv-fedavg,fedavg
        mnist tv-fedavg-by-score $PAPERS/tv-fedavg.toml --nodes 20 --target 0.85 --seeds 0,1,2 \
            --strategies tv-fedavg --set parts.weighting=score ;;
    fedtsv)
        mnist fedtsv $PAPERS/fedtsv.toml --evaluate-every 20 --target 0.75 \
            --strategies fedtsv,fedavg,cgsv,leave-one-out,gated ;;
    fedtsv-cifar10)
        compare fedtsv-cifar10 $PAPERS/fedtsv-cifar10.toml --rounds 150 --seeds 0,1,2 \
            --strategies fedtsv,fedavg,cgsv,leave-one-out --evaluate-every 30 \
            --set model.name=cnn --set training.learning_rate=0.01 --set data.name=image-folder \
            --set data.path="${CIFAR:?name a folder with train and test}/train" \
            --set data.test_path="$CIFAR/test" ;;
    *)
        echo "there is no experiment $1" >&2
        exit 2 ;;
    esac
}

[ $# -gt 0 ] || set -- poisoning backdoors adaptive honest alike heart regression text \
    short-steps truth cost cnn cnn-backdoors presets survivors runner-up grading grading-skews \
    grading-reading tv-fedavg tv-fedavg-skews fedtsv fedtsv-cifar10
for wanted in "$@"; do
    play "$wanted"
done
