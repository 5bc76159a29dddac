PRAGMA journal_mode = WAL;
BEGIN TRANSACTION;
CREATE TABLE streamfold_answers (
    id TEXT PRIMARY KEY,
    key TEXT UNIQUE,  -- NULL once a later answer has the key
    status TEXT NOT NULL,
    length INTEGER NOT NULL DEFAULT 0,
    stop_requested INTEGER NOT NULL DEFAULT 0,
    held_until REAL NOT NULL,
    expires REAL NOT NULL
);
INSERT INTO "streamfold_answers" VALUES('18f4c139efe97e701c3e6439','whole','ended',25,0,0.0,1000000000000.0);
INSERT INTO "streamfold_answers" VALUES('18f4c139f95b088b738a3a7c','abandoned','live',8,0,0.0,1000000000000.0);
CREATE TABLE streamfold_batches (
    answer_id TEXT NOT NULL REFERENCES streamfold_answers ON DELETE CASCADE,
    last_event INTEGER NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (answer_id, last_event)
);
INSERT INTO "streamfold_batches" VALUES('18f4c139efe97e701c3e6439',2,'{"type":"answer_batch","version":1,"records":[{"event":{"type":"response_start","id":"r1","model":"scripted","request_id":"req_1","host":"anthropic","attempt":1}},{"event":{"type":"usage_update","usage":{"input_tokens":74,"output_tokens":0,"cache_read_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0,"total_tokens":74}}}]}');
INSERT INTO "streamfold_batches" VALUES('18f4c139efe97e701c3e6439',4,'{"type":"answer_batch","version":1,"records":[{"event":{"type":"block_start","index":0,"block_type":"text"}},{"event":{"type":"text_delta","index":0,"text":"Let"}}]}');
INSERT INTO "streamfold_batches" VALUES('18f4c139efe97e701c3e6439',7,'{"type":"answer_batch","version":1,"records":[{"event":{"type":"text_delta","index":0,"text":" me"}},{"event":{"type":"text_delta","index":0,"text":" look."}},{"event":{"type":"block_end","index":0,"block":{"type":"text","text":"Let me look."}},"saved":{"type":"text","text":"Let me look."}}]}');
INSERT INTO "streamfold_batches" VALUES('18f4c139efe97e701c3e6439',10,'{"type":"answer_batch","version":1,"records":[{"event":{"type":"block_start","index":1,"block_type":"tool_call"}},{"event":{"type":"tool_call_delta","index":1,"id":"call_1","name":"weather","arguments_delta":""}},{"event":{"type":"tool_call_delta","index":1,"id":"","name":"","arguments_delta":"{\"city\":"}}]}');
INSERT INTO "streamfold_batches" VALUES('18f4c139efe97e701c3e6439',13,'{"type":"answer_batch","version":1,"records":[{"event":{"type":"tool_call_delta","index":1,"id":"","name":"","arguments_delta":" \"Oslo\"}"}},{"event":{"type":"block_end","index":1,"block":{"type":"tool_call","id":"call_1","name":"weather","arguments":"{\"city\": \"Oslo\"}","complete":true}},"saved":{"type":"tool_call","id":"call_1","name":"weather","arguments":"{\"city\": \"Oslo\"}","complete":true}},{"event":{"type":"usage_update","usage":{"input_tokens":74,"output_tokens":5,"cache_read_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0,"total_tokens":79}}}]}');
INSERT INTO "streamfold_batches" VALUES('18f4c139efe97e701c3e6439',25,'{"type":"answer_batch","version":1,"records":[{"event":{"type":"finish","reason":"tool_calls","raw_reason":"tool_use","error":null,"host":"anthropic","attempts":1,"time_to_first_token":0.04030757100008486,"duration":0.1348534409999047}},{"event":{"type":"tool_result","id":"call_1","name":"weather","is_error":false,"content":"Snow, -3 C"}},{"event":{"type":"response_start","id":"r2","model":"scripted","request_id":"req_2","host":"anthropic","attempt":1}},{"event":{"type":"usage_update","usage":{"input_tokens":135,"output_tokens":0,"cache_read_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0,"total_tokens":135}}},{"event":{"type":"block_start","index":0,"block_type":"text"}},{"event":{"type":"text_delta","index":0,"text":"It"}},{"event":{"type":"text_delta","index":0,"text":" is"}},{"event":{"type":"text_delta","index":0,"text":" snowing."}},{"event":{"type":"block_end","index":0,"block":{"type":"text","text":"It is snowing."}},"saved":{"type":"text","text":"It is snowing."}},{"event":{"type":"usage_update","usage":{"input_tokens":135,"output_tokens":3,"cache_read_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0,"total_tokens":138}}},{"event":{"type":"finish","reason":"stop","raw_reason":"end_turn","error":null,"host":"anthropic","attempts":1,"time_to_first_token":0.005805886999951326,"duration":0.008320649000097546}},{"event":{"type":"end","finish_reason":"stop","partial":false,"error":null},"saved":{"type":"response","version":1,"blocks":[{"type":"text","text":"It is snowing."}],"usage":{"input_tokens":135,"output_tokens":3,"cache_read_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0,"total_tokens":138},"error":null,"attempts":1,"finish_reason":"stop","raw_finish_reason":"end_turn","host":"anthropic","model":"scripted","id":"r2","request_id":"req_2","time_to_first_token":0.005805886999951326,"duration":0.008320649000097546}}]}');
INSERT INTO "streamfold_batches" VALUES('18f4c139f95b088b738a3a7c',2,'{"type":"answer_batch","version":1,"records":[{"event":{"type":"response_start","id":"r3","model":"scripted","request_id":"req_3","host":"anthropic","attempt":1}},{"event":{"type":"usage_update","usage":{"input_tokens":30,"output_tokens":0,"cache_read_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0,"total_tokens":30}}}]}');
INSERT INTO "streamfold_batches" VALUES('18f4c139f95b088b738a3a7c',4,'{"type":"answer_batch","version":1,"records":[{"event":{"type":"block_start","index":0,"block_type":"reasoning"}},{"event":{"type":"reasoning_delta","index":0,"text":"Hmm."}}]}');
INSERT INTO "streamfold_batches" VALUES('18f4c139f95b088b738a3a7c',5,'{"type":"answer_batch","version":1,"records":[{"event":{"type":"block_end","index":0,"block":{"type":"reasoning","text":"Hmm."}},"saved":{"type":"reasoning","text":"Hmm.","replay":{"origin":"anthropic/anthropic/127.0.0.1","data":{"signature":"signed-reasoning_r3_0"}}}}]}');
INSERT INTO "streamfold_batches" VALUES('18f4c139f95b088b738a3a7c',8,'{"type":"answer_batch","version":1,"records":[{"event":{"type":"block_start","index":1,"block_type":"text"}},{"event":{"type":"text_delta","index":1,"text":"So"}},{"event":{"type":"text_delta","index":1,"text":" far"}}]}');
CREATE INDEX streamfold_answers_expires ON streamfold_answers (expires);
COMMIT;
PRAGMA user_version = 1;
