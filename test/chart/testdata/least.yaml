image: {repository: localhost/hutch, tag: test}
blobs: s3://hutch/cluster?endpoint=http://127.0.0.1:1
secrets:
  databaseURL: {name: operators}
  blobsCredentials: {name: operators}
  secretsKey: {name: operators}
  adminToken: {name: operators}
