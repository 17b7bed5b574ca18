package mcp

import sdk "github.com/modelcontextprotocol/go-sdk/mcp"

var (
	reads    = sdk.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)}
	adds     = sdk.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(false)}
	replaces = sdk.ToolAnnotations{OpenWorldHint: new(false)}
	runs     = sdk.ToolAnnotations{}
)

// tools take nothing that bears on the sandbox's policy or size, nor any ID.
var tools = []func(*sdk.Server, *workspace){
	tool("run_command", runs, runCommand,
		"Run a shell command in the sandbox, and return its output and exit code. Each call is a new shell with no input: files and "+
			"background processes last, but the directory and variables do not. Start a server in the background, as in "+
			"`python -m http.server 8000 >server.log 2>&1 &`. Long output is cut to its head and tail, and saved in a file."),
	tool("run_code", runs, runCode,
		"Run code in the sandbox as a notebook's cell: variables and imports last from call to call. It returns what is printed, "+
			"the value of the last expression, and any traceback. Plots come back as images."),
	tool("read_file", reads, readFile,
		"Read a file in the sandbox. Text comes in parts of up to 32 KiB, each of which says how to get the next. "+
			"A PNG, JPEG, GIF or WebP file comes as an image."),
	tool("write_file", replaces, writeFile,
		"Create a text file in the sandbox, or replace all of one. Missing directories are made."),
	tool("edit_file", replaces, editFile,
		"Replace exact text in a file in the sandbox. Unless replace_all is set, old_text must occur exactly once. "+
			"If it fails, the file is as it was."),
	tool("list_files", reads, listFiles,
		"List a directory in the sandbox, with the size of each file. A directory's name ends in a slash."),
	tool("preview_port", adds, previewPort,
		"Get a URL at which the user's browser reaches an HTTP server in the sandbox, for an hour. The server may listen on localhost. "+
			"Whoever has the URL can open it. To test the server yourself, use run_command."),
	tool("snapshot", adds, takeSnapshot,
		"Save the sandbox's files, processes and memory under a name, for rollback. Use it before a risky step. "+
			"It replaces an earlier snapshot of that name."),
	tool("rollback", replaces, rollBack,
		"Take the sandbox's files, processes and memory back to a snapshot. All that happened in it since is lost. "+
			"Every snapshot stays, so this can be repeated."),
}
