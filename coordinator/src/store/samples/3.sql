INSERT INTO pools VALUES ('h100', 'digest', '{"failures":1,"trouble":"no such partition"}');
INSERT INTO launches (id, pool, token_id, asked_at, handle, state) VALUES (1, 'h100', 'ky_0123456789ab', 0, '17', 'waiting');
