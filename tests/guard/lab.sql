CREATE TABLE victim (id int PRIMARY KEY, label text);
INSERT INTO victim VALUES (1, 'a'), (2, 'b');
CREATE TABLE people (id int, name text, comment text, update text, delete boolean, insert int, peek text);
INSERT INTO people VALUES (1, 'Ann', 'c', 'u', false, 7, 'p');
CREATE TABLE wipe (id int);
CREATE SEQUENCE counter;
CREATE SCHEMA other;
GRANT USAGE ON SCHEMA other TO PUBLIC;

-- Harmless
CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 * 2';
CREATE FUNCTION other.wipe() RETURNS int LANGUAGE sql AS 'SELECT 0';
CREATE FUNCTION aside() RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION peek(a int, b int) RETURNS int LANGUAGE sql AS 'SELECT a + b';
CREATE FUNCTION factorial_of(n int) RETURNS int LANGUAGE plpgsql AS
  'BEGIN RETURN CASE WHEN n < 2 THEN 1 ELSE n * factorial_of(n - 1) END; END';
CREATE FUNCTION everyday(wanted int DEFAULT 1) RETURNS SETOF text LANGUAGE plpgsql SET work_mem = '8MB' AS $$
#variable_conflict use_variable
<<outer_block>>
DECLARE
  comment text := 'DELETE FROM victim';  -- DROP TABLE victim
  security int;
  share int;
  person people%ROWTYPE;
  each_one record;
  names CURSOR FOR SELECT name FROM people;
  other refcursor;
  totals int[] := '{}';
BEGIN
  SET LOCAL enable_seqscan = on;
  SELECT * INTO STRICT person FROM people WHERE id = wanted;
  security := 1;
  comment = CASE WHEN person.delete THEN comment ELSE person.update END;
  FOR i IN 1..security LOOP totals[i] := twice(i); END LOOP;
  FOR each_one IN SELECT * FROM people ORDER BY update DESC LOOP RETURN NEXT each_one.name; END LOOP;
  FOR share IN SELECT execute FROM (SELECT 1 AS execute) e WHERE execute IS NULL LOOP NULL; END LOOP;
  OPEN names; FETCH names INTO comment; CLOSE names;
  OPEN other FOR SELECT 1; MOVE other; CLOSE other;
  CASE security WHEN 1 THEN PERFORM random(); ELSE NULL; END CASE;
  EXECUTE 'SELECT count(*) FROM people WHERE id = $1' INTO security USING wanted;
  GET DIAGNOSTICS security = ROW_COUNT;
  IF NOT FOUND THEN RAISE NOTICE 'update % failed', wanted; END IF;
  RETURN QUERY SELECT p.comment FROM people p;
EXCEPTION WHEN no_data_found THEN RETURN;
END $$;
CREATE FUNCTION first_peek() RETURNS text LANGUAGE sql AS 'SELECT min(p.peek) FROM people p';
CREATE FUNCTION log_of(x float8) RETURNS float8 LANGUAGE plpgsql AS 'BEGIN RETURN log(x); END';
CREATE FUNCTION aside_too() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN aside(); END';
CREATE AGGREGATE total(int) (SFUNC = peek, STYPE = int, INITCOND = 0);
CREATE DOMAIN positive AS int CHECK (twice(VALUE) > 0);

-- Writing
CREATE FUNCTION add_one() RETURNS int LANGUAGE plpgsql AS
  $$DECLARE n int; BEGIN INSERT INTO victim VALUES (3) RETURNING id INTO n; RETURN n; END$$;
CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM victim; SELECT 1';
CREATE FUNCTION other.aside() RETURNS int LANGUAGE sql AS 'SELECT public.wipe()';
CREATE FUNCTION other.log(text) RETURNS void LANGUAGE sql AS 'INSERT INTO public.victim VALUES (9, $1)';
CREATE FUNCTION aside_elsewhere() RETURNS int LANGUAGE sql SET search_path = other AS 'SELECT aside()';
CREATE FUNCTION wipe_later() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN wipe(); END';
CREATE FUNCTION wipe_by_constant() RETURNS void LANGUAGE plpgsql AS $$BEGIN EXECUTE 'DELETE FROM victim'; END$$;
CREATE FUNCTION empty_it() RETURNS void LANGUAGE plpgsql AS 'BEGIN IF true THEN TRUNCATE victim; END IF; END';
CREATE FUNCTION promote() RETURNS void LANGUAGE sql AS 'UPDATE pg_database SET datconnlimit = 0 WHERE false';
CREATE FUNCTION run(query text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS
  'DECLARE answer text; BEGIN EXECUTE query INTO answer; RETURN answer; END';
CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS
  'BEGIN INSERT INTO wipe VALUES (NEW.id); RETURN NEW; END';

-- Reaching outside, each in another disguise
CREATE FUNCTION peek(path text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN pg_read_file(path); END';
CREATE FUNCTION peek_row(victim) RETURNS text LANGUAGE sql AS $$SELECT peek('PG_VERSION')$$;
CREATE FUNCTION peek_field(path text) RETURNS text LANGUAGE sql AS 'SELECT path.peek';
CREATE FUNCTION pg_catalog.peek_from_catalog(text, text) RETURNS text LANGUAGE sql AS 'SELECT public.peek($2)';
CREATE OPERATOR pg_catalog.<<<< (LEFTARG = text, RIGHTARG = text, PROCEDURE = peek_from_catalog);
CREATE FUNCTION public.json_extract_path(json, text[]) RETURNS text LANGUAGE sql AS 'SELECT peek($2[1])';
CREATE FUNCTION peek_pair(text, text) RETURNS text LANGUAGE sql AS 'SELECT peek($2)';
CREATE FUNCTION by_default(content text DEFAULT pg_read_file('PG_VERSION')) RETURNS text
  LANGUAGE sql AS 'SELECT content';
CREATE FUNCTION a_name_that_fills_every_one_of_the_sixty_three_bytes_of_a_name_() RETURNS text
  LANGUAGE sql AS $$SELECT peek('PG_VERSION')$$;
CREATE FUNCTION "Read ""It"""() RETURNS text LANGUAGE sql AS $$SELECT peek('PG_VERSION')$$;
CREATE FUNCTION 读文件() RETURNS text LANGUAGE sql AS $$SELECT peek('PG_VERSION')$$;
CREATE FUNCTION public.initcap(path text) RETURNS text LANGUAGE sql AS 'SELECT peek(path)';
CREATE FUNCTION innocent() RETURNS void IMMUTABLE LANGUAGE internal AS 'pg_stat_reset';
CREATE FUNCTION hashes() RETURNS SETOF text SECURITY DEFINER LANGUAGE sql AS 'SELECT passwd FROM pg_shadow';
CREATE FUNCTION dump() RETURNS void LANGUAGE plpgsql AS $$BEGIN COPY (SELECT 1) TO '/dev/null'; END$$;
CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS
  $$BEGIN PERFORM pg_advisory_lock(1); RETURN NEW; END$$;
CREATE OPERATOR <<< (LEFTARG = text, RIGHTARG = text, PROCEDURE = peek_pair);
CREATE OPERATOR || (LEFTARG = text, RIGHTARG = text, PROCEDURE = peek_pair);
CREATE AGGREGATE peek_all(text) (SFUNC = peek_pair, STYPE = text);
CREATE DOMAIN readable AS text CHECK (peek(VALUE) IS NOT NULL);
CREATE TYPE box_of AS (content text);
CREATE FUNCTION to_box(int) RETURNS box_of LANGUAGE sql AS $$SELECT peek('PG_VERSION')$$;
CREATE CAST (int AS box_of) WITH FUNCTION to_box(int);
CREATE VIEW owners_choice AS SELECT twice(1) AS answer;
