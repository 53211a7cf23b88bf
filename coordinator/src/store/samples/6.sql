UPDATE tokens SET project = 'sample';
UPDATE runs SET submitted_by = 'first (ky_000000000000)', unofficial = 1 WHERE id = 1;
