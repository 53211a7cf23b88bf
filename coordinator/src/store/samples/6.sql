UPDATE tokens SET project = 'sample';
UPDATE runs SET submitted_by = 'first (ky_000000000000)', outside_repository = 1 WHERE id = 1;
