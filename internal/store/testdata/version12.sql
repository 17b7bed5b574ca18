BEGIN TRANSACTION;
CREATE TABLE audit (
    chain      TEXT NOT NULL,
    seq        BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    actor      TEXT NOT NULL,
    action     TEXT NOT NULL,
    outcome    TEXT NOT NULL,
    sandbox_id TEXT NOT NULL,
    details    TEXT NOT NULL,
    prev       TEXT NOT NULL,
    hash       TEXT NOT NULL,
    PRIMARY KEY (chain, seq)
);
INSERT INTO "audit" VALUES('prj_1',1,1798000000000001,'tok_1','a.b','ok','sbx_marked','{"k":"v"}','','ef');
CREATE TABLE bundle_digests (
    bundle TEXT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (bundle, digest)
);
CREATE TABLE bundles (
    name       TEXT PRIMARY KEY,
    replica_id TEXT NOT NULL,
    contents   TEXT NOT NULL,
    updated_at BIGINT NOT NULL
);
CREATE TABLE commands (
    id               TEXT PRIMARY KEY,
    sandbox_id       TEXT NOT NULL,
    state            TEXT NOT NULL,
    progress         TEXT NOT NULL,
    token_hash       TEXT NOT NULL,
    token_expires_at BIGINT NOT NULL,
    created_at       BIGINT NOT NULL,
    updated_at       BIGINT NOT NULL
, traits TEXT NOT NULL DEFAULT '{}', project_id TEXT NOT NULL DEFAULT 'default', issuer_id TEXT NOT NULL DEFAULT '', marked TEXT NOT NULL DEFAULT '');
INSERT INTO "commands" VALUES('proc_1','sbx_1','pending','{"launch":{"id":"proc_1","argv":["ls"]},"exit":{"code":3,"ended_unix_nano":0,"wall_time_ns":0,"cpu_time_ns":0,"peak_memory_bytes":0}}','ab',1798000000000001,1798000000000001,1798000000000001,'{}','default','','');
INSERT INTO "commands" VALUES('proc_marked','sbx_marked','','{"sealed_launch":"v1:Yw=="}','',0,0,0,'{}','prj_1','tok_1','v1:Yg==');
CREATE TABLE compatibility (oldest_version BIGINT NOT NULL);
INSERT INTO "compatibility" VALUES(12);
CREATE TABLE documents (
    folder     TEXT NOT NULL,
    name       TEXT NOT NULL,
    content    TEXT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (folder, name)
);
CREATE TABLE goose_db_version (
		id INTEGER PRIMARY KEY AUTOINCREMENT,
		version_id INTEGER NOT NULL,
		is_applied INTEGER NOT NULL,
		tstamp TIMESTAMP DEFAULT (datetime('now'))
	);
INSERT INTO "goose_db_version" VALUES(1,0,1,'2026-12-25 11:57:51');
INSERT INTO "goose_db_version" VALUES(2,1,1,'2026-12-25 11:57:51');
INSERT INTO "goose_db_version" VALUES(3,2,1,'2026-12-25 11:57:51');
INSERT INTO "goose_db_version" VALUES(4,3,1,'2026-12-25 11:57:51');
INSERT INTO "goose_db_version" VALUES(5,4,1,'2026-12-25 11:57:51');
INSERT INTO "goose_db_version" VALUES(6,5,1,'2026-12-25 11:57:51');
INSERT INTO "goose_db_version" VALUES(7,6,1,'2026-12-25 11:57:51');
INSERT INTO "goose_db_version" VALUES(8,7,1,'2026-12-25 11:57:51');
INSERT INTO "goose_db_version" VALUES(9,8,1,'2026-12-25 14:35:00');
INSERT INTO "goose_db_version" VALUES(10,9,1,'2026-12-25 14:54:45');
INSERT INTO "goose_db_version" VALUES(11,10,1,'2026-12-25 18:56:22');
INSERT INTO "goose_db_version" VALUES(12,11,1,'2026-12-25 19:05:24');
INSERT INTO "goose_db_version" VALUES(13,12,1,'2026-12-25 23:06:28');
CREATE TABLE idempotency_keys (
    hash        TEXT PRIMARY KEY,
    fingerprint TEXT NOT NULL,
    resource_id TEXT NOT NULL,
    created_at  BIGINT NOT NULL
);
INSERT INTO "idempotency_keys" VALUES('key','request','op_1',1798199871163423);
CREATE TABLE nodes (
    id          TEXT PRIMARY KEY,
    name        TEXT NOT NULL,
    description TEXT NOT NULL,
    epoch       BIGINT NOT NULL,
    standing    TEXT NOT NULL,
    drain       TEXT NOT NULL,
    joined_at   BIGINT NOT NULL
);
CREATE TABLE objects (
    name       TEXT PRIMARY KEY,
    digest     TEXT NOT NULL,
    state      TEXT NOT NULL,
    replica_id TEXT NOT NULL
);
CREATE TABLE operations (
    id           TEXT PRIMARY KEY,
    sandbox_id   TEXT NOT NULL,
    action       TEXT NOT NULL,
    options      TEXT NOT NULL,
    state        TEXT NOT NULL,
    outcome      TEXT NOT NULL,
    created_at   BIGINT NOT NULL,
    started_at   BIGINT NOT NULL,
    completed_at BIGINT NOT NULL
, project_id TEXT NOT NULL DEFAULT 'default', snapshot_id TEXT NOT NULL DEFAULT '');
INSERT INTO "operations" VALUES('op_1','sbx_1','wake','{"discard_memory":true,"cause":"use"}','failed','{"sandbox_state":"suspended","failure":{"class":"guest","message":"no","details":[{"key":"reason","value":"why"}]}}',1798000000000001,0,1798000000000001,'default','');
INSERT INTO "operations" VALUES('op_online','sbx_online','','{}','','{}',0,0,0,'','');
INSERT INTO "operations" VALUES('op_marked','','','{"by":{"actor":"tok_1","request_id":"req","address":"::1"}}','','{}',0,0,0,'prj_1','');
INSERT INTO "operations" VALUES('op_fork','sbx_marked','fork','{"copies":["op_copy"]}','','{}',0,0,0,'prj_1','snap_1');
INSERT INTO "operations" VALUES('op_copy','sbx_copy','create','{"no_pool":true,"after":"op_fork","idle":true,"restart":true}','','{"from_pool":true,"stages":[{"name":"restore","took_ns":5}]}',0,0,0,'prj_1','snap_1');
CREATE TABLE placements (
    id         TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    node_id    TEXT NOT NULL,
    holds      TEXT NOT NULL
);
CREATE TABLE project_tokens (
    id              TEXT PRIMARY KEY,
    project_id      TEXT NOT NULL,
    lineage         TEXT NOT NULL,
    name            TEXT NOT NULL,
    rights          TEXT NOT NULL,
    hash            TEXT NOT NULL UNIQUE,
    old_hash        TEXT NOT NULL,
    overlap_ends_at BIGINT NOT NULL,
    created_at      BIGINT NOT NULL,
    expires_at      BIGINT NOT NULL,
    revoked_at      BIGINT NOT NULL
);
INSERT INTO "project_tokens" VALUES('tok_1','prj_1','tok_1/','agent','{"scopes":["run"],"templates":["base"],"secrets":[],"sandbox_id":"sbx_marked","size":{"vcpu":0,"memory_mib":512,"disk_mib":0},"egress":{"allow":["example.com:443"],"profiles":["pypi"]}}','new','old',1798000000000001,1798000000000001,1798000000000001,0);
CREATE TABLE projects (
    id         TEXT PRIMARY KEY,
    name       TEXT NOT NULL UNIQUE,
    quota      TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
INSERT INTO "projects" VALUES('default','default','{}',1798199871168007);
INSERT INTO "projects" VALUES('prj_1','shop','{"sandboxes":1,"vcpu":2,"memory_mib":3,"disk_mib":4,"requests_per_second":5}',1798000000000001);
CREATE TABLE replicas (
    id      TEXT PRIMARY KEY,
    address TEXT NOT NULL,
    beats   BIGINT NOT NULL,
    silent  TEXT NOT NULL
);
CREATE TABLE sandboxes (
    id         TEXT PRIMARY KEY,
    settings   TEXT NOT NULL,
    state      TEXT NOT NULL,
    reason     TEXT NOT NULL,
    message    TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL
, project_id TEXT NOT NULL DEFAULT 'default');
INSERT INTO "sandboxes" VALUES('sbx_1','{"name":"''); DROP TABLE sandboxes; --","metadata":{"b":true,"n":9007199254740993,"s":"é"},"template":"base","template_digest":"sha256:00","runtime":{"name":"firecracker","isolation":"vm"},"size":{"vcpu":2,"memory_mib":1024,"disk_mib":64},"requested":{"vcpu":2,"memory_mib":0,"disk_mib":0},"user":"user","workdir":"/app","env":{"A":"b"},"no_new_privileges":true,"lifetime":{"deadline":"2026-12-23T04:26:40.000001Z","idle_timeout_ns":60000000000,"idle_action":"suspend","wake_on_use":true,"ephemeral":true}}','suspended','idle','it was idle',1798000000000001,1798000000000001,'default');
INSERT INTO "sandboxes" VALUES('sbx_online','{"template":"","template_digest":"","runtime":{"name":"","isolation":""},"size":{"vcpu":0,"memory_mib":0,"disk_mib":0},"requested":{"vcpu":0,"memory_mib":0,"disk_mib":0},"lifetime":{},"network":{"default":"learn","allow":["*.example.com:80,443","[2001:db8::/32]:22"],"deny":["203.0.113.7"],"profiles":["pypi"],"interception":"all","exemptions":["pinned.example.com"],"secret_rules":[{"id":"r","host":"api.example.com","port":443,"path_prefix":"/v1","methods":["GET"],"headers":[{"name":"Authorization","secret":"KEY","secret_id":"1b4e28ba-2fa1-41d2-883f-0016d3cca427","prefix":"Bearer "}],"swaps":[{"secret":"KEY","env":"TOKEN","header":"X-Key"}]}],"limits":{"connections":1,"pending_dials":2,"dns_per_second":3,"bytes_per_second":4096}}}','','','',1798000000000001,1798000000000001,'default');
INSERT INTO "sandboxes" VALUES('sbx_marked','{"template":"","template_digest":"","runtime":{"name":"","isolation":""},"size":{"vcpu":0,"memory_mib":0,"disk_mib":0},"requested":{"vcpu":0,"memory_mib":0,"disk_mib":0},"marked":"v1:YQ==","lifetime":{}}','','','',0,0,'prj_1');
INSERT INTO "sandboxes" VALUES('sbx_copy','{"template":"","template_digest":"","runtime":{"name":"","isolation":""},"size":{"vcpu":0,"memory_mib":0,"disk_mib":0},"requested":{"vcpu":0,"memory_mib":0,"disk_mib":0},"parent_id":"sbx_marked","from_snapshot":"snap_1","lifetime":{}}','','','',0,0,'prj_1');
INSERT INTO "sandboxes" VALUES('sbx_carrier','{"template":"","template_digest":"","runtime":{"name":"","isolation":""},"size":{"vcpu":0,"memory_mib":0,"disk_mib":0},"requested":{"vcpu":0,"memory_mib":0,"disk_mib":0},"volumes":[{"id":"vol_1","name":"data","size_mib":64,"path":"/data","read_only":true}],"carrier":true,"lifetime":{}}','','','',0,0,'prj_1');
CREATE TABLE secrets (
    id         TEXT PRIMARY KEY,
    name       TEXT NOT NULL,
    sealed     TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL
, project_id TEXT NOT NULL DEFAULT 'default', version BIGINT NOT NULL DEFAULT 1, metadata TEXT NOT NULL DEFAULT 'null');
INSERT INTO "secrets" VALUES('1b4e28ba-2fa1-41d2-883f-0016d3cca427','KEY','v1.c2VhbGVk',1798000000000001,1798000000000001,'default',1,'null');
CREATE TABLE sign_ins (
    hash        TEXT PRIMARY KEY,
    project_id  TEXT NOT NULL,
    token_id    TEXT NOT NULL,
    secret_hash TEXT NOT NULL,
    expires_at  BIGINT NOT NULL
);
INSERT INTO "sign_ins" VALUES('sign-in hash','default','','secret hash',4102444800000000);
CREATE TABLE snapshots (
    id         TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    sandbox_id TEXT NOT NULL,
    label      TEXT NOT NULL,
    settings   TEXT NOT NULL,
    kept       BOOLEAN NOT NULL,
    created_at BIGINT NOT NULL
);
INSERT INTO "snapshots" VALUES('snap_1','prj_1','sbx_marked','before','{"template":"","template_digest":"","runtime":{"name":"","isolation":""},"size":{"vcpu":0,"memory_mib":0,"disk_mib":0},"requested":{"vcpu":0,"memory_mib":0,"disk_mib":0},"marked":"v1:YQ==","lifetime":{}}',1,1798000000000001);
CREATE TABLE stewards (
    project_id TEXT PRIMARY KEY,
    replica_id TEXT NOT NULL,
    term       BIGINT NOT NULL
);
CREATE TABLE tokens (
    name       TEXT PRIMARY KEY,
    hash       TEXT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL
);
INSERT INTO "tokens" VALUES('admin','cd',1798199871168007);
CREATE TABLE volumes (
    id         TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    name       TEXT NOT NULL,
    size_mib   BIGINT NOT NULL,
    runtime    TEXT NOT NULL,
    kept       BOOLEAN NOT NULL,
    created_at BIGINT NOT NULL
);
INSERT INTO "volumes" VALUES('vol_1','prj_1','data',64,'{"name":"qemu","isolation":"vm"}',1,1798000000000001);
CREATE TABLE webhook_deliveries (
    webhook_id TEXT NOT NULL,
    seq        BIGINT NOT NULL,
    sandbox_id TEXT NOT NULL,
    event      TEXT NOT NULL,
    state      TEXT NOT NULL,
    attempts   TEXT NOT NULL,
    tried      BOOLEAN NOT NULL,
    claimed_by TEXT NOT NULL,
    due_at     BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (webhook_id, seq)
);
INSERT INTO "webhook_deliveries" VALUES('wh_1',3,'sbx_marked','{"id":"evt_1","type":"sandbox.failed","timestamp":"2026-12-23T04:26:40.000001Z","sequence":3,"data":{"project_id":"prj_1","sandbox_id":"sbx_marked","state":"failed","cause":"killed","metadata":{"n":9007199254740993}}}','pending','[{"started_at":"2026-12-23T04:26:40.000001Z","duration_ms":5,"status":503}]',1,'',1798000000000001,1798224982215853);
CREATE TABLE webhooks (
    id              TEXT PRIMARY KEY,
    project_id      TEXT NOT NULL,
    token_id        TEXT NOT NULL,
    sandbox_id      TEXT NOT NULL,
    url             TEXT NOT NULL,
    events          TEXT NOT NULL,
    disabled        BOOLEAN NOT NULL,
    sealed          TEXT NOT NULL,
    old_sealed      TEXT NOT NULL,
    overlap_ends_at BIGINT NOT NULL,
    last_seq        BIGINT NOT NULL,
    pending         BIGINT NOT NULL,
    dropped         BIGINT NOT NULL,
    created_at      BIGINT NOT NULL,
    updated_at      BIGINT NOT NULL
);
INSERT INTO "webhooks" VALUES('wh_1','prj_1','tok_1','sbx_marked','https://example.com/?a=''','["sandbox.failed"]',1,'v1:ZA==','v1:ZQ==',1798000000000001,3,1,2,1798000000000001,1798000000000001);
CREATE INDEX operations_by_completion ON operations (completed_at, sandbox_id, id);
CREATE INDEX commands_by_age ON commands (created_at);
CREATE INDEX commands_by_sandbox ON commands (sandbox_id);
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (created_at);
CREATE INDEX sandboxes_by_project ON sandboxes (project_id, id);
CREATE INDEX commands_by_token ON commands (token_hash);
CREATE UNIQUE INDEX secrets_by_name ON secrets (project_id, name);
CREATE INDEX project_tokens_by_project ON project_tokens (project_id, id);
CREATE INDEX project_tokens_by_old_hash ON project_tokens (old_hash);
CREATE INDEX audit_by_sandbox ON audit (chain, sandbox_id, seq);
CREATE INDEX snapshots_by_project ON snapshots (kept, project_id, id);
CREATE INDEX snapshots_by_sandbox ON snapshots (sandbox_id, id);
CREATE UNIQUE INDEX volumes_by_name ON volumes (project_id, name);
CREATE INDEX webhooks_by_project ON webhooks (project_id, id);
CREATE INDEX webhook_deliveries_by_due_time ON webhook_deliveries (webhook_id, due_at, seq);
CREATE INDEX webhook_deliveries_untried ON webhook_deliveries (webhook_id, sandbox_id, seq) WHERE NOT tried;
CREATE INDEX sign_ins_by_token ON sign_ins (token_id, expires_at);
CREATE INDEX placements_by_node ON placements (node_id, id);
CREATE INDEX placements_by_project ON placements (project_id, id);
CREATE INDEX bundles_being_sent ON bundles (replica_id) WHERE replica_id <> '';
CREATE INDEX bundle_digests_by_digest ON bundle_digests (digest);
CREATE INDEX objects_by_digest ON objects (digest);
CREATE INDEX objects_unsettled ON objects (state) WHERE state <> 'whole';
CREATE INDEX commands_open ON commands (project_id) WHERE state = 'open';
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('goose_db_version',13);
COMMIT;
