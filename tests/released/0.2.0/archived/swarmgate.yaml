data_dir: data
connectors: {}
