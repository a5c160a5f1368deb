BEGIN TRANSACTION;
CREATE TABLE jobs (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        kind TEXT NOT NULL,
        asked TEXT NOT NULL,
        settled TEXT NOT NULL,
        host TEXT NOT NULL,
        port INTEGER NOT NULL,
        state TEXT NOT NULL,
        accepted REAL NOT NULL
    , sources TEXT NOT NULL DEFAULT '{}', deaths INTEGER NOT NULL DEFAULT 0);
INSERT INTO "jobs" VALUES(1,'a','continue','{"id": "a", "path": "/music/a.wav", "seconds": 30.0}','{"reply":null,"id":"a","path":"/music/a.wav","out":null,"start":0.0,"end":null,"seed":7,"takes":1,"temperature":1.0,"style":"any","density":null,"key":null,"bpm":null,"piano":null,"seconds":30.0,"preset":null}','127.0.0.1',9000,'done',1.79886285041407108309e+09,'{}',0);
INSERT INTO "jobs" VALUES(2,'b','transcribe','{"id": "b", "path": "/music/b.wav"}','{"reply":null,"id":"b","path":"/music/b.wav","out":null,"start":0.0,"end":null}','127.0.0.1',9000,'failed',1.7988628504161310196e+09,'{}',0);
INSERT INTO "jobs" VALUES(3,'c','continue','{"id": "c", "path": "/music/c.mid", "seed": 9, "key": "E major", "seconds": 8.0}','{"reply":null,"id":"c","path":"/music/c.mid","out":null,"start":0.0,"end":null,"seed":9,"takes":1,"temperature":1.0,"style":"any","density":null,"key":"E major","bpm":null,"piano":null,"seconds":8.0,"preset":null}','127.0.0.1',9000,'queued',1.79886285041697716706e+09,'{"/music/a.wav": [1000, 1700000000000000000]}',1);
CREATE TABLE replies (number INTEGER PRIMARY KEY, job TEXT NOT NULL, kind TEXT NOT NULL, fields TEXT NOT NULL, moves TEXT NOT NULL DEFAULT '{}');
INSERT INTO "replies" VALUES(1,'a','take','{"id":"a","index":0,"path":"/music/a-take-1.wav","midi":"/music/a-take-1.mid","seed":7}','{"/music/.nexttake-0-0_.wav.part": "/music/a-take-1.wav"}');
INSERT INTO "replies" VALUES(2,'a','done','{"id":"a"}','{}');
INSERT INTO "replies" VALUES(3,'b','error','{"id":"b","code":"invalid","message":"No piano note was heard."}','{}');
CREATE INDEX unfinished ON jobs (number) WHERE state IN ('queued', 'running');
CREATE INDEX replies_by_job ON replies (job);
COMMIT;
PRAGMA user_version = 2;
