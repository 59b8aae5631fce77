"""The agents of agents.json, in no framework's terms."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Permission = Literal["allow", "ask", "deny"]

_HERE = Path(__file__).parent
_EXPORTED = json.loads((_HERE / "agents.json").read_bytes())
ROOT: str = _EXPORTED["root"]
NAMES: list[str] = list(_EXPORTED["agents"])


@dataclass(frozen=True)
class Server:
    identifier: str
    url: str
    token_variable: str | None
    tools: dict[str, Permission]
    other_tools: Permission

    @property
    def prefix(self) -> str:
        """Frameworks add an underscore and the tool's name."""
        return f"mcp__{self.identifier}_"

    def permission(self, tool: str) -> Permission:
        return self.tools.get(tool, self.other_tools)

    def headers(self) -> dict[str, str]:
        if self.token_variable is None:
            return {}
        return {"Authorization": f"Bearer {os.environ[self.token_variable].strip()}"}


@dataclass(frozen=True)
class Definition:
    identifier: str
    description: str
    model: str
    prompt: str
    tools: dict[str, Permission]
    servers: list[Server]
    skills: dict[str, dict[str, str]]
    subagents: list[str]

    @property
    def instructions(self) -> str:
        if not self.skills:
            return self.prompt
        listed = "".join(f"\n- {name}: {each['description']}" for name, each in self.skills.items())
        return f"{self.prompt}\n\n# Skills\n\nOpen one with read_skill before you use it.\n{listed}"

    def skill_reader(self) -> Callable[..., str]:
        def read_skill(skill: str, path: str = "SKILL.md") -> str:
            """Reads a text file of one of your skills.

            Args:
                skill: The skill's name.
                path: The file's path within the skill.
            """
            if skill not in self.skills:
                return f"No such skill. There are: {', '.join(self.skills)}"
            directory = _HERE / self.skills[skill]["directory"]
            files = {
                file.relative_to(directory).as_posix(): file
                for file in directory.rglob("*")
                if file.is_file()
            }
            if path not in files:
                return f"No such file. There are: {', '.join(sorted(files))}"
            return files[path].read_text("utf-8", errors="replace")

        return read_skill


def load(name: str) -> Definition:
    fields = _EXPORTED["agents"][name]
    return Definition(**fields | {"servers": [Server(**each) for each in fields["servers"]]})
