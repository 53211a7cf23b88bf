INSERT INTO journal VALUES (1, '{"nodes":["node"],"jobs":[5],"pools":false,"tokens":false}');
INSERT INTO short_logs VALUES (1, 0, 'short');
