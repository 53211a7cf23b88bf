UPDATE runs SET revision = 3, needs_evaluation = 1 WHERE id = 2;
