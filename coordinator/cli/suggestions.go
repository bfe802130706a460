package cli

import (
	"fmt"
	"slices"
	"strings"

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
		if !child.Hidden {
			names = append(names, child.Name())
		}
	}
	// A short word with another first letter is another word, and no slip: whoever types "drop" does not want "stop".
	const shortWord = 5
	names = slices.DeleteFunc(names, func(name string) bool { return len(word) <= shortWord && name[0] != word[0] })
	return fmt.Errorf("%w%s", err, spelling.Suggest(word, names))
}
