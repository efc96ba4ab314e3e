BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('v3.2.0.a');
CREATE TABLE studies (
	study_id INTEGER NOT NULL, 
	study_name VARCHAR(512) NOT NULL, 
	PRIMARY KEY (study_id)
);
INSERT INTO "studies" VALUES(1,'finished');
INSERT INTO "studies" VALUES(2,'interrupted');
INSERT INTO "studies" VALUES(3,'killed');
CREATE TABLE study_directions (
	study_direction_id INTEGER NOT NULL, 
	direction VARCHAR(8) NOT NULL, 
	study_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	PRIMARY KEY (study_direction_id), 
	UNIQUE (study_id, objective), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_directions" VALUES(1,'MINIMIZE',1,0);
INSERT INTO "study_directions" VALUES(2,'MINIMIZE',2,0);
INSERT INTO "study_directions" VALUES(3,'MINIMIZE',3,0);
CREATE TABLE study_system_attributes (
	study_system_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_system_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
CREATE TABLE study_user_attributes (
	study_user_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_user_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_user_attributes" VALUES(1,1,'graphdl','{"statement 0": "4717d45f", "statement 1": "46d5be68", "statement 2": "95cf6345", "statement 3": "e251b1b5", "statement 4": "7841d8d8", "statement 5": "c4970a05", "train.optimizer": "sgd(lr=0.01, momentum=0.0, nesterov=false, weight_decay=0.0)", "train.batch": "4", "train.shuffle": "true", "train.seed": "0", "train.patience": "none", "train.clip": "none", "train.precision": "none", "train.init": "none", "train.freeze": "()", "train_scores": "False", "encoding": "433f1e24", "training x": "48fc49f5", "training y": "53bc6eec", "training: rows": "c47f98a5", "validation x": "48fc49f5", "validation y": "53bc6eec", "validation: rows": "aaedcadd", "train.epochs": "4", "held out": "23f19be3", "space": "3964f2bd", "the ranking": "--minimize loss", "all data": "d8728a48", "starts": ""}');
INSERT INTO "study_user_attributes" VALUES(2,2,'graphdl','{"statement 0": "4717d45f", "statement 1": "46d5be68", "statement 2": "95cf6345", "statement 3": "e251b1b5", "statement 4": "7841d8d8", "statement 5": "c4970a05", "train.optimizer": "sgd(lr=0.01, momentum=0.0, nesterov=false, weight_decay=0.0)", "train.batch": "4", "train.shuffle": "true", "train.seed": "0", "train.patience": "none", "train.clip": "none", "train.precision": "none", "train.init": "none", "train.freeze": "()", "train_scores": "False", "encoding": "433f1e24", "training x": "48fc49f5", "training y": "53bc6eec", "training: rows": "c47f98a5", "validation x": "48fc49f5", "validation y": "53bc6eec", "validation: rows": "aaedcadd", "train.epochs": "4", "held out": "23f19be3", "space": "3964f2bd", "the ranking": "--minimize loss", "all data": "d8728a48", "starts": ""}');
INSERT INTO "study_user_attributes" VALUES(3,3,'graphdl','{"statement 0": "4717d45f", "statement 1": "46d5be68", "statement 2": "95cf6345", "statement 3": "e251b1b5", "statement 4": "7841d8d8", "statement 5": "c4970a05", "train.optimizer": "sgd(lr=0.01, momentum=0.0, nesterov=false, weight_decay=0.0)", "train.batch": "4", "train.shuffle": "true", "train.seed": "0", "train.patience": "none", "train.clip": "none", "train.precision": "none", "train.init": "none", "train.freeze": "()", "train_scores": "False", "encoding": "433f1e24", "training x": "48fc49f5", "training y": "53bc6eec", "training: rows": "c47f98a5", "validation x": "48fc49f5", "validation y": "53bc6eec", "validation: rows": "aaedcadd", "train.epochs": "4", "held out": "23f19be3", "space": "3964f2bd", "the ranking": "--minimize loss", "all data": "d8728a48", "starts": ""}');
CREATE TABLE trial_heartbeats (
	trial_heartbeat_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	heartbeat DATETIME NOT NULL, 
	PRIMARY KEY (trial_heartbeat_id), 
	UNIQUE (trial_id), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_intermediate_values (
	trial_intermediate_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	step INTEGER NOT NULL, 
	intermediate_value FLOAT, 
	intermediate_value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_intermediate_value_id), 
	UNIQUE (trial_id, step), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_params (
	param_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	param_name VARCHAR(512), 
	param_value FLOAT, 
	distribution_json TEXT, 
	PRIMARY KEY (param_id), 
	UNIQUE (trial_id, param_name), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_system_attributes (
	trial_system_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_system_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_user_attributes (
	trial_user_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_user_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_user_attributes" VALUES(1,1,'task','"trial 1"');
INSERT INTO "trial_user_attributes" VALUES(2,1,'worker','"4958bb24ebb671d0"');
INSERT INTO "trial_user_attributes" VALUES(3,1,'entry','"{\"point\": {\"lr\": \"0.03874\"}}"');
INSERT INTO "trial_user_attributes" VALUES(4,1,'outcome','"{\"number\": 1, \"point\": {\"lr\": \"0.03874\"}, \"scores\": {\"loss\": 0.9151471455891927}, \"deviations\": {}, \"failure\": null}"');
INSERT INTO "trial_user_attributes" VALUES(5,2,'task','"trial 2"');
INSERT INTO "trial_user_attributes" VALUES(6,2,'worker','"4958bb24ebb671d0"');
INSERT INTO "trial_user_attributes" VALUES(7,2,'entry','"{\"point\": {\"lr\": \"0.02557\"}}"');
INSERT INTO "trial_user_attributes" VALUES(8,2,'outcome','"{\"number\": 2, \"point\": {\"lr\": \"0.02557\"}, \"scores\": {\"loss\": 1.3843666712443035}, \"deviations\": {}, \"failure\": null}"');
INSERT INTO "trial_user_attributes" VALUES(9,3,'task','"trial 3"');
INSERT INTO "trial_user_attributes" VALUES(10,3,'worker','"4958bb24ebb671d0"');
INSERT INTO "trial_user_attributes" VALUES(11,3,'entry','"{\"point\": {\"lr\": \"0.01999\"}}"');
INSERT INTO "trial_user_attributes" VALUES(12,3,'outcome','"{\"number\": 3, \"point\": {\"lr\": \"0.01999\"}, \"scores\": {\"loss\": 1.6435627937316895}, \"deviations\": {}, \"failure\": null}"');
INSERT INTO "trial_user_attributes" VALUES(13,4,'task','"winner 1"');
INSERT INTO "trial_user_attributes" VALUES(14,4,'worker','"4958bb24ebb671d0"');
INSERT INTO "trial_user_attributes" VALUES(15,4,'entry','"{}"');
INSERT INTO "trial_user_attributes" VALUES(16,4,'outcome','"{\"json\": {\"run\": \"search-finished/trial-1\", \"backend\": \"native\", \"optimizer\": \"sgd\", \"epochs\": 4, \"rows\": {\"train\": 12, \"validation\": 6, \"test\": 6}, \"train\": {\"loss\": 0.9083758195241293}, \"validation\": {\"loss\": 0.9151471455891927}, \"test\": {\"loss\": 1.1832353274027507}, \"params\": {\"a\": 1.054175853729248, \"b\": 0.33749547600746155}, \"outputs\": {}}, \"text\": \"            rows    loss\\ntrain         12  0.9084\\nvalidation     6  0.9151\\ntest           6   1.183\\n\\na = 1.054176\\nb = 0.337495\", \"sweep\": \"4958bb24ebb671d0\", \"host\": \"host\", \"folder\": \"/project/search-finished/best\"}"');
INSERT INTO "trial_user_attributes" VALUES(17,5,'task','"trial 1"');
INSERT INTO "trial_user_attributes" VALUES(18,5,'worker','"d67afcf42f108ddc"');
INSERT INTO "trial_user_attributes" VALUES(19,5,'entry','"{\"point\": {\"lr\": \"0.03874\"}}"');
INSERT INTO "trial_user_attributes" VALUES(20,5,'outcome','"{\"number\": 1, \"point\": {\"lr\": \"0.03874\"}, \"scores\": {\"loss\": 0.9151471455891927}, \"deviations\": {}, \"failure\": null}"');
INSERT INTO "trial_user_attributes" VALUES(21,6,'task','"trial 2"');
INSERT INTO "trial_user_attributes" VALUES(22,6,'worker','"d67afcf42f108ddc"');
INSERT INTO "trial_user_attributes" VALUES(23,6,'entry','"{\"point\": {\"lr\": \"0.02557\"}}"');
INSERT INTO "trial_user_attributes" VALUES(24,7,'task','"trial 1"');
INSERT INTO "trial_user_attributes" VALUES(25,7,'worker','"71665aeda3a2283a"');
INSERT INTO "trial_user_attributes" VALUES(26,7,'entry','"{\"point\": {\"lr\": \"0.03874\"}}"');
INSERT INTO "trial_user_attributes" VALUES(27,7,'outcome','"{\"number\": 1, \"point\": {\"lr\": \"0.03874\"}, \"scores\": {\"loss\": 0.9151471455891927}, \"deviations\": {}, \"failure\": null}"');
INSERT INTO "trial_user_attributes" VALUES(28,8,'task','"trial 2"');
INSERT INTO "trial_user_attributes" VALUES(29,8,'worker','"71665aeda3a2283a"');
INSERT INTO "trial_user_attributes" VALUES(30,8,'entry','"{\"point\": {\"lr\": \"0.02557\"}}"');
CREATE TABLE trial_values (
	trial_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	value FLOAT, 
	value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_value_id), 
	UNIQUE (trial_id, objective), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_values" VALUES(1,1,0,9.1514714558919274534e-01,'FINITE');
INSERT INTO "trial_values" VALUES(2,2,0,1.38436667124430345943e+00,'FINITE');
INSERT INTO "trial_values" VALUES(3,3,0,1.64356279373168945312e+00,'FINITE');
INSERT INTO "trial_values" VALUES(4,5,0,9.1514714558919274534e-01,'FINITE');
INSERT INTO "trial_values" VALUES(5,7,0,9.1514714558919274534e-01,'FINITE');
CREATE TABLE trials (
	trial_id INTEGER NOT NULL, 
	number INTEGER, 
	study_id INTEGER, 
	state VARCHAR(8) NOT NULL, 
	datetime_start DATETIME, 
	datetime_complete DATETIME, 
	PRIMARY KEY (trial_id), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "trials" VALUES(1,0,1,'COMPLETE','2027-01-02 20:01:59.644948','2027-01-02 20:01:59.690074');
INSERT INTO "trials" VALUES(2,1,1,'COMPLETE','2027-01-02 20:01:59.694792','2027-01-02 20:01:59.706477');
INSERT INTO "trials" VALUES(3,2,1,'COMPLETE','2027-01-02 20:01:59.710123','2027-01-02 20:01:59.721053');
INSERT INTO "trials" VALUES(4,3,1,'FAIL','2027-01-02 20:02:00.053364','2027-01-02 20:02:00.071791');
INSERT INTO "trials" VALUES(5,0,2,'COMPLETE','2027-01-02 20:02:00.591465','2027-01-02 20:02:00.634245');
INSERT INTO "trials" VALUES(6,1,2,'FAIL','2027-01-02 20:02:00.638706','2027-01-02 20:02:00.644263');
INSERT INTO "trials" VALUES(7,0,3,'COMPLETE','2027-01-02 20:02:01.150094','2027-01-02 20:02:01.194598');
INSERT INTO "trials" VALUES(8,1,3,'RUNNING','2027-01-02 20:02:01.199351',NULL);
CREATE TABLE version_info (
	version_info_id INTEGER NOT NULL, 
	schema_version INTEGER, 
	library_version VARCHAR(256), 
	PRIMARY KEY (version_info_id), 
	CHECK (version_info_id=1)
);
INSERT INTO "version_info" VALUES(1,12,'5.1.0');
CREATE UNIQUE INDEX ix_studies_study_name ON studies (study_name);
CREATE INDEX ix_trials_study_id ON trials (study_id);
COMMIT;
