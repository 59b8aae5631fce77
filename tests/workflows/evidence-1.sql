-- runs.sqlite3 in format 1, with a halt that was resumed. Never change it.
BEGIN TRANSACTION;
CREATE TABLE counts (status TEXT PRIMARY KEY, count INTEGER NOT NULL);
INSERT INTO "counts" VALUES('halt',1);
INSERT INTO "counts" VALUES('success',1);
CREATE TABLE runs (
    seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, caller TEXT NOT NULL, request_id TEXT,
    status TEXT NOT NULL, finished REAL, halted REAL, resumable_until REAL, record TEXT NOT NULL,
    UNIQUE (caller, request_id));
INSERT INTO "runs" VALUES(2,'20270102-173133-a23dcc84f755','token','first','success',1798911117.24946,1.79891109874097394945e+09,NULL,'{"id":"20270102-173133-a23dcc84f755","workflow":"add_note","bundle":"49ecb2013ea2a672f640261af432104e","caller":"token","request_id":"first","inputs_digest":"ee8d55e943534b9a1e51833371478f05","created":"2027-01-02T17:31:33.469776Z","finished":"2027-01-02T17:31:57.249460Z","outcome":{"status":"success","code":"unverified","verified":false,"retry_safe":false,"execution_outcome":"COMPLETED_UNVERIFIED","transaction_outcome":"COMPLETED_UNVERIFIED","step":null,"report_digest":"sha256:99f88bbfcaf53266a580f93ef2bcfe74f96d944e20d7f5a76ef9c7a1b2b43a8d","gates":[],"resumable_until":null},"halt":{"status":"halt","code":"resumable","verified":false,"retry_safe":true,"execution_outcome":"HALTED","transaction_outcome":"HALTED_BEFORE_EFFECT","step":"step_000","report_digest":"sha256:ca9c30b55aa93c570a111054a803405f6f5f02fa6bae051de762c7167d001548","gates":[],"resumable_until":"2027-01-09T17:31:38.740915Z"},"halted":"2027-01-02T17:31:38.740974Z"}');
CREATE INDEX by_status ON runs (status, seq);
CREATE INDEX by_end ON runs (finished);
CREATE INDEX by_halt ON runs (halted) WHERE halted IS NOT NULL;
CREATE INDEX by_pause ON runs (resumable_until) WHERE resumable_until IS NOT NULL;
COMMIT;
PRAGMA user_version = 1;
