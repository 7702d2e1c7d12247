// Written by `amq install opencode`. It wakes the session on screen for mail, and spares a draft or a dialog.
import { execFile } from "node:child_process"
import { setTimeout as sleep } from "node:timers/promises"

const HOOK = []
const DOORBELL = ""

const waitForMail = (cwd, signal) =>
  new Promise((resolve) => {
    const child = execFile(HOOK[0], [...HOOK.slice(1), "--rewake"], { cwd, signal }, (end) => resolve(end?.code === 2))
    child.stdin.on("error", () => {})
    child.stdin.end(JSON.stringify({ hook_event_name: "SessionStart", cwd }))
  })

// What the prompt holds, or undefined if keys would go elsewhere.
const typed = (api) => {
  const id = api.route.current.params?.sessionID
  const isAsking = id && api.state.session.permission(id).length + api.state.session.question(id).length
  return isAsking || api.ui.dialog.open ? undefined : api.renderer.currentFocusedEditor?.plainText
}

const ring = async (api, signal) => {
  const prompt = () => (api.state.ready ? typed(api) : undefined)
  while (!signal.aborted && prompt() !== "") {
    const draft = prompt()
    await sleep(200)
    // A draft that has just been submitted must reach the model first, or the doorbell would be its last word.
    if (draft && prompt() === "") await sleep(3000)
  }
  await api.client.tui.appendPrompt({ text: DOORBELL })
  for (let tries = 0; tries < 20 && typed(api) !== DOORBELL; tries++) await sleep(50)
  if (typed(api) === DOORBELL) await api.client.tui.submitPrompt()
}

const wake = async (api) => {
  const { signal } = api.lifecycle
  while (!signal.aborted) {
    if (await waitForMail(api.state.path.directory || process.cwd(), signal)) await ring(api, signal)
    else await sleep(5000) // There may be no queue yet.
  }
}

export default { id: "amq", tui: async (api) => void wake(api) }
