UPDATE runs SET reuse = 'fresh' WHERE id = 1;
INSERT INTO precedents VALUES ('key', 'digest', '["/usr/bin/c++"]', '', 1, 1, 0);
