# The tracking server: PostgreSQL behind it, artifacts through it, and a login in front.
FROM python:3.11-slim-bookworm
RUN pip install --no-cache-dir "mlflow[auth]>=3.18,<3.20" psycopg2-binary boto3
RUN useradd --create-home --uid 1000 mlflow && install -d -o mlflow /srv/mlflow /srv/mlflow/artifacts
WORKDIR /srv/mlflow
COPY --chmod=755 serve ./
COPY auth.ini ./
USER 1000
EXPOSE 5000
CMD ["./serve"]
