"""Jobs' cgroups, on v1, v2 and hosts that mix them.

`qe` makes and removes them through `warden.Warden`, and a runner reads them through `gauge.Gauge`.
`limits`, `placement` and the arithmetic of `device_access` decide; the rest talk to the kernel.
"""
