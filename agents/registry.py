"""Maps each built-in value of the manifest's `kind` to its agent class, as `module:Class`."""

AGENT_KINDS = {
    "dqn": "qablate.agents.dqn:DQN",
    "pdqn": "qablate.agents.pdqn:PDQN",
    "paddpg": "qablate.agents.paddpg:PADDPG",
    "qpamdp": "qablate.agents.qpamdp.agent:QPAMDP",
    "hppo": "qablate.agents.hppo.agent:HPPO",
    "random": "qablate.agents.random_agent:RandomAgent",
    "scripted": "qablate.agents.scripted:ScriptedAgent",
}
