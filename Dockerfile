FROM python:3.14-slim-trixie AS build
WORKDIR /src
COPY . .
RUN python -m venv --without-pip /opt/facespace \
    && python -m pip --python /opt/facespace/bin/python install --no-cache-dir --constraint constraints.txt '.[heic,sface]'

FROM python:3.14-slim-trixie
RUN useradd --uid 10001 --home-dir /data --no-create-home facespace \
    && install --directory --owner facespace --mode 700 /data /data/imports
COPY --from=build /opt/facespace /opt/facespace
# Numba compiles for the CPU that it runs on, so its cache is made at first start, in the volume.
ENV PATH=/opt/facespace/bin:$PATH \
    FACESPACE_HOST=0.0.0.0 \
    FACESPACE_PORT=8000 \
    FACESPACE_DATA_DIR=/data \
    NUMBA_CACHE_DIR=/data/numba
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=3m CMD ["python", "-I", "-c", \
    "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['FACESPACE_PORT'])); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["facespace"]
CMD ["serve"]
