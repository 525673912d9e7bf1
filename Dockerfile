# A replica's image. It has not been built or run: see docs/fleet.md.
FROM python:3.11-slim

# To find tools by meaning as well, build with --build-arg EXTRAS=fleet,notify,search.
ARG EXTRAS=fleet,notify

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]" \
    && useradd --create-home swarmgate \
    && install -d -o swarmgate -m 700 /data

USER swarmgate
ENV SWARMGATE_CONFIG=/etc/swarmgate/swarmgate.yaml
VOLUME /data
EXPOSE 8787
HEALTHCHECK CMD ["swarmgate", "status", "--ready"]
ENTRYPOINT ["swarmgate"]
CMD ["serve"]
