"""The `module:Class` of each built-in probe, by its name in a manifest."""

PROBES = {
    "leakage": "qablate.experiments.probes.leakage:LeakageProbe",
    "values": "qablate.experiments.probes.values:ValuesProbe",
    "exact": "qablate.experiments.probes.exact:ExactProbe",
}
