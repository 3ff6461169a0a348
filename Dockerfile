FROM python:3.14.8-slim-trixie AS base

FROM base AS build
WORKDIR /src
COPY pyproject.toml README.md requirements-dev.txt ./
COPY temporal_rollouts temporal_rollouts
# The package holds only relative symlinks to these three.
COPY activities activities
COPY worker worker
COPY workflows workflows
# Such as aws.
ARG EXTRAS
RUN python -m venv /opt/rollouts
# As a constraint, the lock file pins what the worker needs and adds nothing.
RUN /opt/rollouts/bin/pip install --constraint requirements-dev.txt ".${EXTRAS:+[$EXTRAS]}"

FROM base
COPY --from=build /opt/rollouts /opt/rollouts
ENV PATH=/opt/rollouts/bin:$PATH
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["rollouts"]
CMD ["worker"]
