package config

// The types here are the format of deploy.yaml. Their tags drive checking, decoding and the schema:
//
//	key    the YAML key
//	doc    its description
//	short  this field takes the value when the mapping is written as one scalar
//	raw    ${} is not expanded below this key
//	enum   the allowed values

// text is a scalar as it was typed, so that 1.10 and 010 keep their spelling.
type text struct {
	Value string
	Line  int
	Set   bool
	// Quoted says that it was written as a string, with no variable in it.
	Quoted bool
	// Unknown says why the text could not be expanded. Value is then empty.
	Unknown *Error
}

// given reports whether there is a value, known or not.
func (t text) given() bool { return t.Value != "" || t.Unknown != nil }

type (
	integer  text
	duration text
	boolean  text
	// variables is a mapping, or a list of NAME=value as in Compose.
	variables map[string]text
	// varSpecs is written like variables.
	varSpecs map[string]varSpec
	// paths is a list of paths, or a single path.
	paths []text
	// secretKeys is a mapping, or a list of names.
	secretKeys map[string]secretKeySpec
)

// position is embedded in the specs that errors point to.
type position struct{ Line int }

type fileSpec struct {
	Version integer `key:"version" doc:"The format of this file. 1 is the only one; a higher one asks for a newer shipit."`
	settings
	history
	DefaultEnvironment text                `key:"defaultEnvironment" raw:"" doc:"The environment of a command that names none."`
	Environments       map[string]settings `key:"environments" doc:"Variants, chosen as in 'shipit up dev'. Their maps are merged over the top-level keys, other values replace them, and null removes them."`
}

// history is the keys that are expanded as settings are, and that hold for every environment.
type history struct {
	Formerly text `key:"formerly" doc:"The app's earlier name. The next 'up' takes over its objects, volumes and history."`
}

// settings is the keys that an environment can override.
type settings struct {
	Name        text                  `key:"name" doc:"The app's name: lower-case letters, digits and hyphens, at most 63."`
	Overlay     paths                 `key:"overlay" doc:"A kustomization (its folder or its file) or a folder of plain manifests, or a list of them."`
	Charts      map[string]chartSpec  `key:"charts" doc:"Helm charts to deploy with the overlay, by release name."`
	Vars        varSpecs              `key:"vars" raw:"" doc:"Values for ${NAME}, $NAME and <NAME> in the manifests: these names only. One with no value takes the environment's, or varsFile's."`
	VarsFile    text                  `key:"varsFile" doc:"A dotenv file, plain or encrypted with SOPS, for the ${...} of vars. The environment wins."`
	Exclude     paths                 `key:"exclude" doc:"Objects of the overlays and charts that are not deployed, as in sealedsecret/db. A name may have *."`
	Regenerate  paths                 `key:"regenerate" doc:"Objects, as in secret/db, that may get a new generated value where a chart's live one cannot be kept."`
	KubeContext text                  `key:"kubeContext" doc:"The kubeconfig context to use, whatever the current one is."`
	Server      text                  `key:"server" doc:"An ssh login on a control-plane node, such as pi@home. The API server is reached through it, with that node's own kubeconfig."`
	Namespace   text                  `key:"namespace" doc:"For shipit's records and for objects that name none. Default: the overlay's, else the context's."`
	Timeout     duration              `key:"timeout" doc:"How long a rollout may take. Default: 5m."`
	Settle      duration              `key:"settle" doc:"How long to keep watching the new pods after they are ready, such as 30s. Default: 10s for a container that has no probe and does not listen, otherwise 0."`
	Keep        integer               `key:"keep" doc:"How many healthy releases can be rolled back to. Default: 5."`
	Protect     boolean               `key:"protect" doc:"Refuse a dirty tree, a commit that lacks the live one, changed secrets and 'dev'. --force overrides it."`
	Images      map[string]imageSpec  `key:"images" doc:"What to build or pull, by the image's name in the rendered manifests, with no tag."`
	Builder     text                  `key:"builder" doc:"auto (the default), embedded, docker, cluster, or a BuildKit address such as tcp://host:1234."`
	BuilderTLS  tlsSpec               `key:"builderTLS" doc:"Certificates for a tcp:// builder."`
	SSH         sshSpec               `key:"ssh" doc:"Defaults for all nodes. ~/.ssh/config applies as well."`
	Via         text                  `key:"via" enum:"auto,local,ssh,docker,pod" doc:"How nodes are reached. auto, the default, never picks pod."`
	Nodes       map[string]nodeSpec   `key:"nodes" doc:"What discovery gets wrong, by node name."`
	HelperImage text                  `key:"helperImage" doc:"The image for 'via: pod' and 'builder: cluster'. Default: the official BuildKit image."`
	Registry    text                  `key:"registry" doc:"Push images here instead of importing them. Start with http:// for a registry without TLS."`
	Mirror      boolean               `key:"mirror" doc:"The nodes share images through Spegel, so each is sent to only two of them."`
	Secrets     map[string]secretSpec `key:"secrets" doc:"Kubernetes Secrets made from a dotenv file, the environment, files and commands, by name."`
	Hooks       hooksSpec             `key:"hooks" doc:"Commands around a deploy."`
	Backups     map[string]backupSpec `key:"backups" doc:"How the app's data is dumped and restored, by name. Each is taken before a pre hook runs, or its workload's image changes."`
	BackupDir   text                  `key:"backupDir" doc:"The folder for the backups. Default: shipit/backups in the user's data folder."`
	Tasks       map[string]taskSpec   `key:"tasks" raw:"" doc:"Commands for 'shipit run NAME'."`
	Ports       map[string]paths      `key:"ports" doc:"What 'dev' and 'forward' listen on, by Service or workload: a local port, LOCAL:REMOTE, or a list of them. Default: the app's Services."`
}

type varSpec struct {
	position
	Value   text `key:"value" short:"" doc:"The value itself."`
	Command text `key:"command" doc:"A shell command that prints the value, such as 'git describe'."`
}

type chartSpec struct {
	position
	Chart     text            `key:"chart" short:"" doc:"A folder or archive, an oci:// reference, or with repo the chart's name."`
	Repo      text            `key:"repo" doc:"The URL of a chart repository."`
	Version   text            `key:"version" doc:"The version to fetch. An exact one is fetched once, and a range for every deploy. Default: the latest."`
	Namespace text            `key:"namespace" doc:"The release's namespace. Default: the app's."`
	Values    paths           `key:"values" doc:"Values files. A later one overrides an earlier one."`
	Set       map[string]text `key:"set" doc:"Single values by their path, as with helm --set. They override the files."`
	PlainHTTP boolean         `key:"plainHTTP" doc:"Reach the OCI registry of the chart, or of its dependencies, without TLS."`
}

type imageSpec struct {
	position
	Context    text                       `key:"context" short:"" doc:"The build context. Default: the folder of deploy.yaml."`
	Dockerfile text                       `key:"dockerfile" doc:"Relative to deploy.yaml. Default: Dockerfile in the context."`
	Target     text                       `key:"target" doc:"The stage to build. Default: the last."`
	Args       variables                  `key:"args" doc:"Build arguments. One with no value takes the environment's, if that is set."`
	Secrets    map[string]buildSecretSpec `key:"secrets" doc:"Sources for RUN --mount=type=secret, by id."`
	SSH        []text                     `key:"ssh" doc:"Agents or keys for RUN --mount=type=ssh: default, or ID=PATH."`
	Contexts   map[string]text            `key:"contexts" doc:"Named contexts: a folder, or image:NAME for another image of this file."`
	Command    text                       `key:"command" raw:"" doc:"In place of a Dockerfile: a shell command, run in the context, that leaves an archive at $SHIPIT_OUTPUT or the image $SHIPIT_IMAGE in Docker."`
	Inputs     paths                      `key:"inputs" doc:"With command: the files, folders and patterns that it reads, relative to deploy.yaml. One that starts with ! is left out. Default: the command always runs."`
	Pull       boolean                    `key:"pull" doc:"Build nothing: fetch the tag that the manifests name, and import and pin it like a built image."`
	PlainHTTP  boolean                    `key:"plainHTTP" doc:"With pull: reach the image's registry without TLS."`
	BuildCache boolean                    `key:"buildCache" doc:"Keep the caches of Go, npm, pnpm, Yarn and pip between builds, where that cannot change the image. Default: true."`
	Prepare    prepareSpec                `key:"prepare" doc:"A shell command that writes files for this image, ahead of its build."`
	Sync       syncSpec                   `key:"sync" doc:"In 'shipit dev', copy changed files into the running containers: true, restart, or settings."`
}

type prepareSpec struct {
	position
	Run    text  `key:"run" short:"" raw:"" doc:"A shell command to run on this machine, in the folder of deploy.yaml."`
	Inputs paths `key:"inputs" doc:"What it reads, written as for an image's command. It runs only when that has changed. Default: it always runs."`
}

type syncSpec struct {
	Enabled        boolean `key:"enabled" short:"" doc:"Default: true if another of these keys is set."`
	Restart        boolean `key:"restart" doc:"Build the image if a save needs that, write the files that differ, and start the program again."`
	Run            text    `key:"run" raw:"" doc:"A shell command to run in each container afterwards, such as 'kill -HUP 1'."`
	IgnoreRunSteps boolean `key:"ignoreRunSteps" doc:"Sync the files of a copied folder although a RUN step follows the COPY."`
}

type taskSpec struct {
	position
	Run       text   `key:"run" short:"" doc:"A shell command to run on this machine."`
	From      text   `key:"from" doc:"Run a one-off pod from this workload as it runs, such as deployment/api."`
	Container text   `key:"container" doc:"With from: the container to run."`
	Command   []text `key:"command" doc:"With from: replaces the entrypoint and its arguments."`
}

type buildSecretSpec struct {
	position
	File text `key:"file" doc:"The file that holds the secret. It may be encrypted with SOPS."`
	Env  text `key:"env" doc:"The environment variable that holds the secret."`
}

type tlsSpec struct {
	position
	CA         text `key:"ca" doc:"The file of the authority that signed the builder's certificate."`
	Cert       text `key:"cert" doc:"The client certificate's file."`
	Key        text `key:"key" doc:"The client key's file."`
	ServerName text `key:"serverName" doc:"The name in the builder's certificate. Default: the address's host."`
}

type sshSpec struct {
	User text    `key:"user" doc:"The user to log in as."`
	Port integer `key:"port" doc:"The port of sshd."`
}

type nodeSpec struct {
	SSH    text `key:"ssh" doc:"The ssh destination, such as pi@pi-1.lan."`
	Socket text `key:"socket" doc:"The path of containerd's socket on the node."`
	Via    text `key:"via" enum:"auto,local,ssh,docker,pod" doc:"How this node is reached."`
}

type secretSpec struct {
	position
	EnvFile text       `key:"envFile" doc:"The dotenv file to read. It may be encrypted with SOPS."`
	Type    text       `key:"type" doc:"The Secret's type, such as kubernetes.io/tls. Default: the live one's, else Opaque."`
	Keys    secretKeys `key:"keys" doc:"A list of variables, or a mapping from each key to its value or source. Default: all of the file."`
}

type secretKeySpec struct {
	position
	Value   text `key:"value" short:"" doc:"The value itself."`
	From    text `key:"from" raw:"" doc:"The variable that holds the value."`
	File    text `key:"file" doc:"The file whose content is the value. It may be encrypted with SOPS."`
	Command text `key:"command" raw:"" doc:"A shell command that prints the value, such as 'pass show shop/db'."`
}

type hooksSpec struct {
	Prepare []hookSpec `key:"prepare" doc:"Run on this machine, before the build."`
	Pre     []hookSpec `key:"pre" doc:"Run after the import, before anything that is running changes."`
	Post    []hookSpec `key:"post" doc:"Run after the rollout is healthy."`
	Failed  []hookSpec `key:"failed" doc:"Run on this machine after a failed deploy, with SHIPIT_RELEASE and SHIPIT_ERROR."`
}

type hookSpec struct {
	position
	Run       text      `key:"run" short:"" raw:"" doc:"A shell command to run on this machine."`
	From      text      `key:"from" doc:"Run a one-off pod from this workload's new template, such as deployment/api."`
	Container text      `key:"container" doc:"With from: the container to run."`
	Command   []text    `key:"command" raw:"" doc:"With from: replaces the entrypoint and its arguments."`
	Env       variables `key:"env" doc:"More environment variables."`
	When      paths     `key:"when" doc:"Images or paths. The hook runs only if one has changed since it last succeeded."`
	Stop      paths     `key:"stop" doc:"Workloads, such as deployment/api, that are stopped while the hook runs."`
	OnFailure text      `key:"onFailure" enum:"abort,retry,ignore" doc:"What a failure does. Default: abort."`
	Timeout   duration  `key:"timeout" doc:"Bounds the hook with its retries. Default: 10m."`
}
