# shellcheck shell=bash
# The verbs of .ci/run. Every stage runs, so that one log shows all that is wrong.

records=$(mktemp -d)
trap 'rm -r "$records"' EXIT
touch "$records/summary"
background=()

# stage NAME COMMAND...
stage() {
    local name=$1 started=$SECONDS outcome=passed
    shift
    printf '\n== %s\n' "$name"
    "$@" || outcome=FAILED
    printf '%-7s %4d s  %s\n' "$outcome" $((SECONDS - started)) "$name" >>"$records/summary"
}

# after NAME: waits until that stage has ended, or the script has.
after() {
    until grep --quiet " s  $1\$" "$records/summary" || ! kill -0 $$; do sleep 1; done
}

# beside COMMAND...: stages that run while the next ones do. `join` shows their output.
beside() {
    "$@" >"$records/${#background[@]}.log" 2>&1 &
    background+=($!)
}

join() {
    local index
    for index in "${!background[@]}"; do
        wait "${background[index]}" || echo "FAILED  A stage was killed" >>"$records/summary"
        cat "$records/$index.log"
    done
    background=()
}

# Fails if any stage did.
summarize() {
    join
    printf '\n%s\n%12d s  in all\n' "$(<"$records/summary")" "$SECONDS"
    ! grep --quiet ^FAILED "$records/summary"
}
