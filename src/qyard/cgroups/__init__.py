"""A site's cgroup configuration, in the format of OpenPBS's `pbs_cgroups` hook.

`reading.read_config` checks a file once for every host, and `resolving.resolve` turns the result
into one host's `settings.Settings`. Neither does any I/O. `kernel` applies them, and
of the other modules imports only `settings`.
"""
