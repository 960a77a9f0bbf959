package readiness

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// logOf is a status whose conditions are all true.
func logOf(state string, types ...string) string {
	return "status: {state: " + state + `, conditions: [{status: "True", type: ` + strings.Join(types, `}, {status: "True", type: `) + "}]}"
}

// Each object is at generation 2.
func TestStatusesOfRealOperators(t *testing.T) {
	const accepted, resolved = `{type: Accepted, status: "True", observedGeneration: 2}`, `{type: ResolvedRefs, status: "True", observedGeneration: 2}`
	const oldRefusal = `{parentRef: {name: old}, conditions: [{type: Accepted, status: "False", reason: NoMatchingParent, observedGeneration: 1}]}`
	for _, c := range []struct {
		name, kind, fields string
		state              State
		certain            bool
		says               string
	}{
		{"issued", "Certificate", `status: {conditions: [{type: Ready, status: "True", observedGeneration: 2}]}`, Ready, true, ""},
		{"ready for the earlier spec", "Certificate", `status: {conditions: [{type: Ready, status: "True", observedGeneration: 1}]}`, Pending, true, "generation 2"},
		{"being issued", "Certificate", `status: {conditions: [{type: Ready, status: "False", reason: DoesNotExist, message: no Secret yet, observedGeneration: 2},
			{type: Issuing, status: "True", observedGeneration: 2}]}`, Pending, true, "Ready is False (DoesNotExist): no Secret yet"},
		{"being issued, in the other order", "Certificate", `status: {conditions: [{type: Issuing, status: "True", observedGeneration: 2},
			{type: Ready, status: "False", message: no Secret yet, observedGeneration: 2}]}`, Pending, true, "no Secret yet"},
		{"refused by its issuer", "Certificate", `status: {conditions: [{type: Ready, status: "False", observedGeneration: 2},
			{type: Issuing, status: "False", reason: Failed, message: rate limited, observedGeneration: 2}]}`, Failed, true, "rate limited"},
		{"refused for the earlier spec", "Certificate", `status: {conditions: [{type: Ready, status: "False", observedGeneration: 2},
			{type: Issuing, status: "False", reason: Failed, observedGeneration: 1}]}`, Pending, true, "Ready is False"},
		{"being renewed", "Certificate", `status: {conditions: [{type: Issuing, status: "True"}, {type: Ready, status: "True", observedGeneration: 2}]}`, Ready, true, ""},

		{"setting up", "Cluster", `status: {phase: Setting up primary, phaseReason: creating db-1, conditions: [{type: Ready, status: "False", reason: ClusterIsNotReady}]}`,
			Pending, false, "Setting up primary: creating db-1"},
		{"up, with no generation", "Cluster", `status: {phase: Cluster in healthy state, conditions: [{type: ContinuousArchiving, status: "False"}, {type: Ready, status: "True"}]}`, Ready, false, ""},
		{"hibernating", "Cluster", `metadata: {annotations: {cnpg.io/hibernation: "on"}}, status: {conditions: [{type: Ready, status: "False"}]}`, Suspended, true, "hibernation"},

		{"unsealed", "SealedSecret", `status: {observedGeneration: 2, conditions: [{type: Synced, status: "True"}]}`, Ready, true, ""},
		{"for another key", "SealedSecret", `status: {observedGeneration: 2, conditions: [{type: Synced, status: "False", message: no key fits}]}`, Rejected, true, "no key fits"},
		{"sealed anew", "SealedSecret", `status: {observedGeneration: 1, conditions: [{type: Synced, status: "False"}]}`, Pending, true, "generation 2"},

		{"synced", "ExternalSecret", `status: {syncedResourceVersion: 2-ab, conditions: [{type: Ready, status: "True", reason: SecretSynced}]}`, Ready, true, ""},
		{"synced for the earlier spec", "ExternalSecret", `status: {syncedResourceVersion: 1-ab, conditions: [{type: Ready, status: "True"}]}`, Pending, true, "generation 2"},
		{"synced only once", "ExternalSecret", `spec: {refreshInterval: "0"}, status: {syncedResourceVersion: 1-ab, conditions: [{type: Ready, status: "True"}]}`, Ready, false, ""},
		{"synced for the earlier spec", "VaultStaticSecret", `status: {lastGeneration: 1, secretMAC: ab}`, Pending, true, "generation 2"},
		{"not in the store", "ExternalSecret", `status: {conditions: [{type: Ready, status: "False", reason: SecretSyncedError}]}`, Pending, false, "SecretSyncedError"},

		{"attached", "HTTPRoute", `status: {parents: [{conditions: [` + accepted + `, ` + resolved + `]}]}`, Ready, true, ""},
		{"with a former parent", "HTTPRoute", `status: {parents: [` + oldRefusal + `, {conditions: [` + accepted + `]}]}`, Ready, true, ""},
		{"not seen yet", "HTTPRoute", `status: {parents: [` + oldRefusal + `]}`, Pending, true, "generation 2"},
		{"one answer of two", "HTTPRoute", `spec: {parentRefs: [{name: a}, {name: b}]}, status: {parents: [{conditions: [` + accepted + `]}]}`, Ready, false, ""},
		{"with no backend", "HTTPRoute", `status: {parents: [{parentRef: {name: home}, conditions: [` + accepted + `,
			{type: ResolvedRefs, status: "False", reason: BackendNotFound, observedGeneration: 2}]}]}`, Rejected, true, "ResolvedRefs is False for home (BackendNotFound)"},
		{"with no Gateway", "HTTPRoute", `status: {parents: []}`, Unreported, false, "no readiness"},
		{"has none", "IngressRoute", `spec: {}`, Unreported, false, "reports no status"},

		{"available", "Prometheus", `status: {conditions: [{type: Available, status: "True", observedGeneration: 2}, {type: Reconciled, status: "True", observedGeneration: 2}]}`, Ready, true, ""},
		{"degraded", "Prometheus", `status: {conditions: [{type: Available, status: Degraded, reason: SomePodsNotReady, observedGeneration: 2},
			{type: Reconciled, status: "True", observedGeneration: 2}]}`, Pending, true, "Available is Degraded"},

		{"before its controller runs", "HelmRelease", `status: {observedGeneration: -1}`, Pending, true, "generation 2"},
		{"upgrading", "HelmRelease", `status: {observedGeneration: 1, conditions: [{type: Ready, status: Unknown, message: upgrading, observedGeneration: 2}]}`, Pending, true, "upgrading"},
		{"reconciling", "HelmRelease", `status: {observedGeneration: 2, conditions: [{type: Ready, status: "True"}, {type: Reconciling, status: "True"}]}`, Pending, true, "Reconciling"},
		{"stalled", "HelmRelease", `status: {observedGeneration: 2, conditions: [{type: Stalled, status: "True", message: out of retries}]}`, Failed, true, "out of retries"},
		{"stalled, perhaps earlier", "Widget", `status: {conditions: [{type: Stalled, status: "True"}]}`, Failed, false, "Stalled"},
		{"suspended", "HelmRelease", `spec: {suspend: true}, status: {observedGeneration: 1}`, Suspended, true, "spec.suspend"},
		{"synced before Ready is set", "Bucket", `status: {conditions: [{type: Synced, status: "True", observedGeneration: 2}]}`, Ready, false, ""},
		{"with a refused update", "Bucket", `status: {conditions: [{type: Ready, status: "True"}, {type: Synced, status: "False", message: immutable}]}`, Pending, false, "immutable"},
		{"with the generation as text", "Rollout", `status: {observedGeneration: "2", conditions: [{type: Available, status: "True"}]}`, Ready, true, ""},
		{"with a phase alone", "Widget", `status: {phase: Failed, message: no disk}`, Rejected, false, "no disk"},
		{"whose install failed", "HelmChart", `status: {jobName: install, conditions: [{type: JobCreated, status: "True"},
			{type: Failed, status: "True", reason: Job failed, message: no such chart}]}`, Rejected, false, "no such chart"},
		{"installed", "HelmChart", `status: {conditions: [{type: JobCreated, status: "True"}, {type: Failed, status: "False"}]}`, Unreported, false, ""},
		{"with a listener in conflict", "Gateway", `status: {conditions: [` + accepted + `], listeners: [{name: web, conditions: [` + accepted + `,
			{type: Conflicted, status: "True", observedGeneration: 2}]}]}`, Rejected, true, "Conflicted is True for listeners.web"},
		{"with no certificate yet", "Gateway", `status: {conditions: [` + accepted + `], listeners: [{name: tls, conditions: [
			{type: ResolvedRefs, status: "False", reason: InvalidCertificateRef}]}]}`, Pending, true, "listeners.tls (InvalidCertificateRef)"},
		{"with good listeners", "Gateway", `status: {conditions: [` + accepted + `], listeners: [{name: web, conditions: [` + resolved + `,
			{type: Conflicted, status: "False", reason: NoConflicts}]}]}`, Ready, true, ""},
		{"not applied", "Database", `status: {observedGeneration: 2, applied: false, message: no such role}`, Pending, true, "applied is false: no such role"},
		{"whose change was not applied", "Database", `status: {observedGeneration: 1, applied: false, message: no such role}`, Pending, true, "no such role"},
		{"whose last backup failed", "Cluster", `status: {conditions: [{type: Ready, status: "True"},
			{type: LastBackupSucceeded, status: "False", reason: LastBackupFailed}]}`, Ready, false, ""},
		{"whose last attempt at this spec failed", "Widget", `status: {conditions: [{type: Ready, status: "True"},
			{type: LastApplyFailed, status: "True", observedGeneration: 2}]}`, Rejected, true, "LastApplyFailed"},
		{"in a failover", "Cluster", `status: {phase: Failing over, conditions: [{type: Ready, status: "False"}]}`, Pending, false, "Failing over"},
		{"stuck", "Cluster", `status: {phase: Unable to create required cluster objects, conditions: [{type: Ready, status: "True"}]}`, Pending, false, "Unable"},
		{"with a failed instance", "Cluster", `status: {instancesStatus: {failed: [db-2]}, conditions: [{type: Ready, status: "True"}]}`, Pending, false, "instancesStatus.failed"},
		{"with no such repository", "Application", `status: {health: {status: Healthy}, conditions: [{type: ComparisonError, message: not found}]}`, Rejected, false, "not found"},
		{"with a warning", "Application", `status: {health: {status: Healthy}, conditions: [{type: OrphanedResourceWarning, message: one}]}`, Unreported, false, ""},
		{"with its values repeated", "Application", `spec: {source: {helm: {valuesObject: {pages: {error: /50x.html}}}}},
			status: {sync: {comparedTo: {source: {helm: {valuesObject: {pages: {error: /50x.html}}}}}}}`, Unreported, false, ""},
		{"with an error object", "VolumeSnapshot", `status: {readyToUse: false, error: {message: no class}}`, Rejected, false, "no class"},
		{"with features that are off", "Widget", `status: {backup: {enabled: false, ready: false}, conditions: [{type: Ready, status: "True"},
			{type: TLSReady, status: "False", reason: NotConfigured}]}`, Ready, false, ""},
		{"that counts no failures", "Widget", `status: {phase: Ready, status: "3 applied, 0 failed", state: "errors: 0"}`, Ready, false, ""},
		{"that counts failures", "Widget", `status: {phase: Ready, status: "0 applied, 10 failed"}`, Rejected, false, "10 failed"},
		{"applied", "Database", `status: {observedGeneration: 2, applied: true}`, Ready, true, ""},
		{"ready, and not archiving", "Cluster", `status: {conditions: [{type: Ready, status: "True"},
			{type: ContinuousArchiving, status: "False", reason: ContinuousArchivingFailing}]}`, Pending, false, "ContinuousArchivingFailing"},
		{"ready, and degraded", "Widget", `status: {conditions: [{type: Ready, status: "True"}, {type: Degraded, status: "True"}]}`, Pending, false, "Degraded"},
		{"ready, in a failed phase", "Backup", `status: {phase: PartiallyFailed, conditions: [{type: Ready, status: "True"}]}`, Rejected, false, "PartiallyFailed"},
		{"ready, and not available", "Widget", `status: {conditions: [{type: Ready, status: "True"}, {type: Available, status: "False"}]}`, Pending, false, "Available"},
		{"with a negative type", "Kafka", `status: {conditions: [{type: NotReady, status: "True"}]}`, Pending, false, "NotReady"},
		{"with degraded health", "Application", `status: {health: {status: Degraded}, sync: {status: Synced}}`, Pending, false, "health.status is Degraded"},
		{"with an error field", "Widget", `status: {phase: Running, error: disk full}`, Rejected, false, "disk full"},
		{"that failed earlier", "HelmRelease", `status: {history: [{status: failed}], lastError: x, conditions: [{type: Ready, status: "True"}]}`, Ready, false, ""},
		{"with harmless conditions", "Widget", `status: {conditions: [{type: Ready, status: "True"}, {type: NoErrors, status: "True"},
			{type: UpdateAvailable, status: "False"}, {type: BackupReady, status: "False", reason: BackupDisabled}]}`, Ready, false, ""},
		{"that recovered at its first start", "PerconaXtraDBCluster", logOf("ready", "Error", "initializing", "ready"), Ready, false, ""},
		{"that has recovered", "PerconaXtraDBCluster", logOf("ready", "ready", "error", "ready"), Ready, false, ""},
		{"that is recovering", "PerconaXtraDBCluster", logOf("initializing", "Initializing", "Ready", "Error", "Initializing"), Pending, false, "initializing"},
		{"whose newest entry is an error", "PerconaXtraDBCluster", logOf("", "initializing", "ready", "error"), Rejected, false, "error is True"},
		{"that never clears an error", "PerconaServerMongoDB", logOf("ready", "initializing", "ready", "error"), Ready, false, ""},
		{"that has failed again", "PerconaServerMongoDB", logOf("error", "initializing", "error", "ready"), Rejected, false, "error is True"},
		{"whose conditions are no log", "Widget", logOf("ready", "Warning", "Warning", "Failed", "Ready"), Rejected, false, "Failed is True"},
		{"with its newest entry first", "Widget", `status: {conditions: [{type: Ready, status: "True", lastTransitionTime: "2026-01-02T00:00:00Z"},
			{type: Ready, status: "False", lastTransitionTime: "2026-01-01T00:00:00Z"}]}`, Ready, false, ""},
		{"that has timed out", "Rollout", `status: {conditions: [{type: Available, status: "True"},
			{type: Progressing, status: "False", reason: ProgressDeadlineExceeded}]}`, Pending, false, "ProgressDeadlineExceeded"},
		{"whose model does not load", "InferenceService", `status: {conditions: [{type: Ready, status: "True"}],
			modelStatus: {transitionStatus: BlockedByFailedLoad}}`, Rejected, false, "BlockedByFailedLoad"},
		{"with odd types", "Widget", `status: {observedGeneration: 7f9c, phase: 3, conditions: [x, {type: Ready, status: false}]}`, Pending, false, "Ready is False"},
		{"with text for a status", "Widget", `status: fine`, Unreported, false, "no status"},
	} {
		t.Run(c.kind+" "+c.name, func(t *testing.T) {
			text, err := yaml.YAMLToJSON([]byte("{apiVersion: example.com/v1, kind: " + c.kind + ", " + strings.ReplaceAll(c.fields, "\t", " ") + "}"))
			var o unstructured.Unstructured
			if err == nil {
				err = o.UnmarshalJSON(text)
			}
			if err != nil {
				t.Fatal(err)
			}
			if got := Read(&o, 2); got.State != c.state || got.Certain != c.certain || !strings.Contains(got.Message, c.says) {
				t.Errorf("got %+v, want state %d, certain %t and %q", got, c.state, c.certain, c.says)
			}
		})
	}
}
