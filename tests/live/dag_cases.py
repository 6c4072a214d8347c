"""DAGs whose every job and script leaves a line in `trace`, for DAGMan and qyard to run alike.

`note CODE WORD...` writes the words and exits with the code. `CODE` may be `kill`, or `A,B,C` for
the first, second and later times that those words are written.
"""

NOTE = """#!/bin/sh
codes=$1; shift
trace=$(dirname "$(readlink -f "$0")")/trace
echo "$* in ${PWD##*/}" >> "$trace"
times=$(grep -cxF -- "$* in ${PWD##*/}" "$trace")
code=$(echo "$codes" | cut -d, -f"$times")
[ "$code" = kill ] && kill -9 $$
exit "${code:-${codes##*,}}"
"""
JOB = """universe = local
executable = note
arguments = "$(code:0) job $(JOB) $(words:)"
queue $(count:1)
"""
SHELL = """universe = local
executable = /bin/sh
arguments = "-c '$(text)'"
getenv = true
queue $(count:1)
"""
PROVIDE = """#!/bin/sh
./note 0 provided
condor_qedit "$1" ProvisionerState 2 || qs edit "$1" ProvisionerState=2
until grep -q "job A" trace; do sleep 0.1; done
"""

CASES = {
    "diamond": """
        JOB A job.sub
        JOB B job.sub
        job C job.sub NOOP
        JOB D job.sub
        JOB E job.sub DONE
        SCRIPT PRE C note 0 pre $JOB $RETRY $MAX_RETRIES $DAG_STATUS $FAILED_COUNT x$JOB
        SCRIPT POST C note 0 post $JOB $RETURN $PRE_SCRIPT_RETURN
        SCRIPT PRE E note 0 never
        PARENT A CHILD B C
        parent B C E child D
    """,
    "failure": """
        JOB A job.sub
        JOB B job.sub
        JOB C job.sub
        JOB D job.sub
        VARS B code="3"
        PARENT A CHILD B D
        PARENT B CHILD C
    """,
    "post": """
        JOB forgiven job.sub
        VARS forgiven code="7"
        SCRIPT POST forgiven note 0 post $JOB $RETURN $PRE_SCRIPT_RETURN
        JOB blamed job.sub
        SCRIPT PRE blamed note 0 pre $JOB
        SCRIPT POST blamed note 1 post $JOB $RETURN $PRE_SCRIPT_RETURN
        JOB killed job.sub
        VARS killed code="kill"
        SCRIPT POST killed note 0 post $JOB $RETURN
        JOB barred job.sub
        SCRIPT PRE barred note 4 pre $JOB
        SCRIPT POST barred note 0 post $JOB $RETURN $PRE_SCRIPT_RETURN
        JOB skipped job.sub
        SCRIPT PRE skipped note 5 pre $JOB
        SCRIPT POST skipped note 1 post $JOB
        PRE_SKIP skipped 5
        JOB after job.sub
        PARENT skipped forgiven killed CHILD after
    """,
    "always_post": """
        CONFIG always.conf
        JOB A job.sub
        SCRIPT PRE A note 4 pre $JOB
        SCRIPT POST A note 0 post $JOB $RETURN $PRE_SCRIPT_RETURN
        JOB B job.sub
        SCRIPT PRE B note kill pre $JOB
        SCRIPT POST B note 2 post $JOB $RETURN $PRE_SCRIPT_RETURN
    """,
    "retry": """
        JOB mends job.sub
        VARS mends code="1,0"
        SCRIPT PRE mends note 0 pre $JOB $RETRY $MAX_RETRIES
        RETRY mends 3
        JOB never job.sub
        VARS never code="1" words="try $(RETRY)"
        RETRY never 2
        JOB unless job.sub
        VARS unless code="1,9,0"
        RETRY unless 5 UNLESS-EXIT 9
        JOB by_post job.sub
        SCRIPT POST by_post note 1,9,0 post $JOB
        RETRY by_post 5 UNLESS-EXIT 9
        JOB by_pre job.sub
        SCRIPT PRE by_pre note 1,9,0 pre $JOB
        RETRY by_pre 5 UNLESS-EXIT 9
    """,
    "defer": """
        JOB A job.sub
        SCRIPT DEFER 4 1 PRE A note 4,4,0 pre $JOB $RETRY
        SCRIPT DEFER 4 1 POST A note 4,0 post $JOB $RETURN
    """,
    "abort": """
        JOB A job.sub
        VARS A code="6"
        RETRY A 3
        ABORT-DAG-ON A 6 RETURN 11
        JOB B job.sub
        PARENT A CHILD B
    """,
    "abort_as_success": """
        JOB A job.sub
        VARS A code="6"
        ABORT-DAG-ON A 6 RETURN 0
        JOB B job.sub
        PARENT A CHILD B
    """,
    "abort_by_pre": """
        JOB A job.sub
        SCRIPT PRE A note 6 pre $JOB
        ABORT-DAG-ON A 6
    """,
    "abort_left_to_post": """
        JOB A job.sub
        VARS A code="6"
        SCRIPT POST A note 0 post $JOB $RETURN
        ABORT-DAG-ON A 6
        JOB B job.sub
        PARENT A CHILD B
    """,
    "abort_on_zero": """
        JOB A job.sub
        ABORT-DAG-ON A 0
        JOB B job.sub
        PARENT A CHILD B
    """,
    "final_forgives": """
        JOB A job.sub
        VARS A code="1"
        FINAL Z job.sub
        VARS Z words="$(DAG_STATUS) $(FAILED_COUNT)"
        SCRIPT PRE Z note 0 pre $JOB $DAG_STATUS $FAILED_COUNT
    """,
    "final_fails": """
        JOB A job.sub
        FINAL Z job.sub
        VARS Z code="2" words="$(DAG_STATUS) $(FAILED_COUNT)"
    """,
    "final_after_abort": """
        JOB A job.sub
        VARS A code="6"
        ABORT-DAG-ON A 6
        FINAL Z job.sub
        VARS Z words="$(DAG_STATUS) $(FAILED_COUNT)"
    """,
    "vars": r"""
        JOB A job.sub
        VARS A words="one" code="0"
        VARS A words="'two  spaces' \"\"quoted\"\" back\\slash"
        JOB B job.sub
        VARS ALL_NODES count="2"
        VARS B words="$(JOB)-$(Process)-$(DAG_NODE_NAME)"
        JOB C own.sub
        VARS C words="plain"
        JOB D own.sub
        VARS D PREPEND words="before"
        JOB E own.sub
        VARS E APPEND words="after"
        JOB F job.sub
        VARS F words="$(DAG_PARENT_NAMES)" count="1"
        PARENT A CHILD F
    """,
    "inline": """
        SUBMIT-DESCRIPTION shared {
            universe = local
            executable = note
            arguments = 0 shared $(JOB) $(words)
        }
        JOB A shared
        VARS A words="x"
        JOB B {
            universe = local
            executable = note
            arguments = 0 inline $(JOB)
        }
        PARENT A CHILD B
    """,
    "splice": """
        JOB A job.sub
        SPLICE S inner.dag DIR sub
        JOB Z job.sub DIR sub
        SCRIPT PRE Z note 0 pre $JOB
        PARENT A CHILD S
        PARENT S CHILD Z
    """,
    "subdag": """
        INCLUDE part.inc
        SUBDAG EXTERNAL T inner.dag DIR sub
        SCRIPT POST T note 0 post $JOB $RETURN
        SUBDAG EXTERNAL U mending.dag
        SCRIPT POST U note 1 post $JOB $RETURN
        PARENT A CHILD T
        PARENT T CHILD U
    """,
    "subdag_resumes": """
        SUBDAG EXTERNAL T mending.dag
        RETRY T 1
        SCRIPT POST T note 1,0 post $JOB
    """,
    "by_priority": """
        JOB A job.sub
        JOB B job.sub
        JOB C job.sub
        JOB D job.sub
        CATEGORY ALL_NODES one
        MAXJOBS one 1
        PRIORITY B 5
        PRIORITY C 9
        PRIORITY A -1
    """,
    "rescued": """
        JOB A job.sub
        JOB B job.sub
        JOB C job.sub
        RETRY B 2
        VARS B code="1" words="try $(RETRY)"
        PARENT A CHILD B
        PARENT B CHILD C
    """,
    "abort_on_zero_with_final": """
        JOB A job.sub
        ABORT-DAG-ON A 0
        FINAL Z job.sub
        VARS Z words="$(DAG_STATUS) $(FAILED_COUNT)"
    """,
    "final_fails_after_abort": """
        JOB A job.sub
        VARS A code="6"
        ABORT-DAG-ON A 6 RETURN 9
        FINAL Z job.sub
        VARS Z code="2"
    """,
    "one_of_several_fails": """
        JOB A shell.sub
        VARS A text="test $(Process) = 0 && exit 5; exec sleep 600" count="3"
        SCRIPT POST A note 1,0 post $JOB $RETURN $RETRY
        RETRY A 1
        JOB B job.sub
        PARENT A CHILD B
    """,
    "unreadable": """
        CONFIG once.conf
        JOB absent absent.sub
        SCRIPT PRE absent note 0 pre $JOB $RETRY
        RETRY absent 2
        JOB forgiven absent.sub
        SCRIPT POST forgiven note 0 post $JOB $RETURN $JOBID
        JOB wrong job.sub
        VARS wrong request_memory="1 +"
        SCRIPT POST wrong note 1 post $JOB $RETURN $RETRY
        RETRY wrong 2
    """,
    "absent_scripts": """
        CONFIG always.conf
        JOB A job.sub
        SCRIPT PRE A absent
        SCRIPT POST A note 1 post $JOB $RETURN $PRE_SCRIPT_RETURN $RETRY
        RETRY A 1
        JOB B job.sub
        SCRIPT POST B absent
        RETRY B 1
    """,
    "macros": """
        JOB A shell.sub
        VARS A text="echo $(Cluster) > cluster" count="2"
        SCRIPT POST A masked $JOBID $jobid $CLUSTERID $NODE $JOB_COUNT $SUCCESS $NODE_COUNT
        JOB B job.sub NOOP
        SCRIPT PRE B note 0 pre $DONE_COUNT $QUEUED_COUNT $FUTILE_COUNT $UNKNOWN
        PARENT A CHILD B
        JOB C job.sub
        VARS C code="3"
        SCRIPT POST C note 0 post $EXIT_CODES $EXIT_CODE_COUNTS $JOB_ABORT_COUNT
        PARENT B CHILD C
    """,
    "hold": """
        JOB A shell.sub
        VARS A text="exit 4" on_exit_hold="true"
        SCRIPT HOLD A remove $JOB $RETRY
        SCRIPT POST A note 0 post $JOB $RETURN
    """,
    "service": """
        SERVICE S shell.sub
        VARS S text="./note 0 service; exec sleep 600"
        JOB A job.sub
        SCRIPT DEFER 1 1 PRE A seen service
    """,
    "service_fails": """
        SERVICE S job.sub
        VARS S code="3"
        JOB A job.sub
        SCRIPT DEFER 1 1 PRE A seen S
    """,
    "provisioner": """
        PROVISIONER P shell.sub
        VARS P text="./provide $(Cluster)"
        JOB A job.sub
    """,
    "attributes": r"""
        JOB A shell.sub
        VARS A +Size="3" My.Try="$(RETRY) + 10" text="./note $INT(code) $(My.Size) $(My.Try)"
        VARS A code="1 - $(RETRY)"
        RETRY A 1
    """,
    "spliced_failure": """
        JOB A job.sub
        JOB B job.sub NOOP
        SPLICE S inner.dag DIR sub
        SPLICE T inner.dag DIR sub
        JOB C job.sub
        VARS C code="1"
        PARENT A B CHILD S T
        PARENT S T CHILD C
    """,
    "all_nodes": """
        JOB A job.sub
        SPLICE S inner.dag DIR sub
        FINAL Z job.sub
        VARS A words="early"
        VARS ALL_NODES words="all"
        SCRIPT POST ALL_NODES note 0 post $JOB
        JOB B job.sub
        VARS B words="late"
    """,
}
# DAGMan's status file calls the first failed, though it exits with 0. In the others it also counts
# the nodes that it has put between groups.
ODD_STATUS = {"abort_on_zero", "spliced_failure", "resumed"}
IN_ORDER = {"by_priority", "defer", "inline", "splice", "subdag", "subdag_resumes", "rescued"}

BESIDE = {
    "job.sub": JOB,
    "own.sub": "words = its own\n" + JOB,
    "always.conf": "DAGMAN_ALWAYS_RUN_POST = true\n",
    "once.conf": "DAGMAN_MAX_SUBMIT_ATTEMPTS = 1\n",
    "shell.sub": SHELL,
    "masked": '#!/bin/sh\nc=$(cat cluster)\n./note 0 "${1#$c}" "${2#$c}" "${3#$c}" $4 $5 $6 $7\n',
    "remove": '#!/bin/sh\n./note 0 hold "$@"\ncondor_rm -constraint "JobStatus == 5"\n',
    "seen": '#!/bin/sh\ngrep -qs "$1" trace || exit 1\n',
    "provide": PROVIDE,
    "part.inc": "JOB A job.sub\n",
    "mending.dag": 'JOB I job.sub\nJOB J job.sub\nVARS J code="1,0"\nPARENT I CHILD J\n',
    "sub/job.sub": JOB,
    "sub/inner.dag": "JOB I job.sub\nJOB J job.sub\nPARENT I CHILD J\n"
    "SCRIPT PRE J note 0 pre $JOB\n",
}
BESIDE_ONE = {"rescued": {"main.dag.rescue001": "DONE A\nRETRY B 1\n"}}
