-- BERT's uncased tokenizer. Outside ASCII it keeps case and accents, where the original drops them.

---@param path string of a vocab.txt
---@return fun(text: string, most: integer): integer[] ids from 1
return function(path)
  local ids, count = {}, 0
  for piece in io.lines(path) do
    count = count + 1
    ids[piece:gsub("\r$", "")] = count
  end

  ---The longest known piece first, again and again.
  ---@param word string
  ---@return integer[]
  local function split(word)
    local pieces, first, last = {}, 1, #word <= 100 and #word or 0
    while first <= last do
      local id = ids[(first > 1 and "##" or "") .. word:sub(first, last)]
      if id then
        pieces[#pieces + 1], first, last = id, last + 1, #word
      else
        last = last - 1
      end
    end
    return first > #word and pieces or { ids["[UNK]"] }
  end

  return function(text, most)
    local tokens = { ids["[CLS]"] }
    for word in text:gsub("^\u{FEFF}", ""):lower():gsub("%p", " %0 "):gmatch "%S+" do
      local pieces = split(word)
      table.move(pieces, 1, math.min(#pieces, most - 1 - #tokens), #tokens + 1, tokens)
    end
    tokens[#tokens + 1] = ids["[SEP]"]
    return tokens
  end
end
