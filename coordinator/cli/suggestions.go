package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/spelling"
)

// counterparts has Drover's command for those of kubectl, virsh and the shell that it lacks.
var counterparts = map[string]string{
	"exec": "console", "attach": "console", "ssh": "console", "log": "logs", "run": "create vm", "replace": "apply", "set": "patch",
	"config": "context", "cluster-info": "status", "api-resources": "explain KIND", "events": "get events", "rollout": "restart",
	"auth": "whoami", "watch": "get --watch", "list": "get", "ls": "get", "ps": "get vms", "show": "describe", "inspect": "describe",
	"rm": "delete", "remove": "delete", "undefine": "delete", "define": "apply", "shutdown": "stop", "destroy": "stop --force",
	"kill": "stop --force", "suspend": "pause", "unpause": "resume", "move": "migrate", "evacuate": "drain",
}

// suggestCommand adds to cobra's error for an unknown command what the user may have meant.
func suggestCommand(parent *cobra.Command, err error) error {
	var word string
	if _, other := fmt.Sscanf(err.Error(), "unknown command %q", &word); other != nil || word == "" || !parent.HasSubCommands() {
		return err
	}
	word = strings.ToLower(word)
	if _, isKind := env.LookUpKind(word); !parent.HasParent() && (isKind || counterparts[word] != "") {
		meant := counterparts[word]
		if meant == "" {
			meant = "get " + word
		}
		return fmt.Errorf("%w; did you mean drover %s?", err, meant)
	}
	var names []string
	for _, child := range parent.Commands() {
		if !child.Hidden && couldBeSlip(word, child.Name()) {
			names = append(names, child.Name())
		}
	}
	return fmt.Errorf("%w%s", err, spelling.Suggest(word, names))
}

// couldBeSlip is strict about short words, as any two are only a few letters apart: whoever types "drop" does not want "stop".
func couldBeSlip(word, name string) bool {
	const shortWord = 5
	if len(word) > shortWord || strings.HasPrefix(name, word) {
		return true
	}
	swapped := slices.Equal(slices.Sorted(slices.Values([]byte(word))), slices.Sorted(slices.Values([]byte(name))))
	return word[0] == name[0] && (swapped || levenshtein.ComputeDistance(word, name) == 1)
}
