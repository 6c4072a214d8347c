"""What a pilot's ad says, and how much of its allocation's time it has for jobs."""

PILOT_ID = "PilotId"
TIME_LEFT = "PilotTimeLeft"  # The longest job that it would take now, in seconds.
USUAL_RUN_TIME = "PilotUsualRunTime"  # What it expects of a job that declares no time.
OTHER_DOMAINS = "OtherFileSystemDomains"  # A list of further hosts whose files it sees.
UNSEEN = "UnseenDirectories"  # A list of those hosts' directories that it has failed to find.

FITS_IN_TIME = f"{TIME_LEFT} >= (TARGET.AllowedExecuteDuration ?: {USUAL_RUN_TIME})"
SEES_DIRECTORY = (
    f'TARGET.ShouldTransferFiles =?= "YES" || isString(TARGET.Iwd) && !member(TARGET.Iwd, {UNSEEN})'
)

TOKEN_VARIABLE = "QYARD_PILOT_TOKEN"
BEGAN_VARIABLE = "QYARD_PILOT_BEGAN"  # When the allocation began, by /proc/uptime.
DEFAULT_IDLE_S = 120

# A job is held once the ends of pilots have cost it this much. A run that had half of a pilot's
# life, and still met its time limit, weighs most: the next is unlikely to fare better.
MAX_CUT_OFF_WEIGHT = 50
LIGHT_CUT_OFF, HEAVY_CUT_OFF = 1, 10


def closing_s(time_s: float) -> float:
    """How long before its allocation ends a pilot stops its jobs, so that it can still report."""
    return min(60, time_s / 10)


def longest_job_s(time_s: float, spent_s: float = 0) -> int:
    """The longest declared time that fits. A job also needs a moment to start."""
    return int(time_s - spent_s - 1.5 * closing_s(time_s))
