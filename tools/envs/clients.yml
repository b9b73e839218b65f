# The clients of docs/clients.md, as their makers publish them.
channels: [conda-forge]
dependencies:
  - python=3.12
  - pip
  - pip:
      - anthropic==2.25.0
      - claude-agent-sdk==0.2.205
      - instructor==1.18.0
      - langchain==1.7.1
      - langchain-openai==1.8.11
      - litellm==1.115.1
      - lm-eval[api]==0.4.13
      - mini-swe-agent==2.4.6
      - openai==3.76.1
      - openai-agents==0.30.0
      - openai-codex-cli-bin==0.173.0
      - pydantic-ai-slim[openai]==2.85.0
