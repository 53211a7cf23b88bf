UPDATE runs SET committed_at = 1798527000000 WHERE id = 1;
INSERT INTO tests VALUES (1, 0, 0, 'gemm', 'failed', 0.5, 'want 4, got 5');
INSERT INTO gpu_cells VALUES ('sample', 'cell');
