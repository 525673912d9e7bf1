listen: 0.0.0.0:8787
public_url: http://127.0.0.1:8787
data_dir: /data
redis: ${env:REDIS_URL}
database: ${env:DATABASE_URL}
connectors: {}
